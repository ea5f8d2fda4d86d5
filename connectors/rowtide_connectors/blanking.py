"""Keeps the secrets that are known by their form out of what is recorded."""

import re

# Each is sought only in text that has its sign, which most lines do not.
_SECRETS = {
    "rowtide_": re.compile(r"(rowtide_[a-z]{12}_)[0-9a-f]{64}"),
    ".eyJ": re.compile(r"(?<![\w-])(eyJ[\w-]++\.eyJ[\w-]++\.)[\w-]++"),
    "://": re.compile(r"""(://[^\s/:@"']*+:)[^\s/?#@"']++(?=@)"""),
}


def without_secrets(text: str) -> str:
    """Blanks Rowtide's tokens, the signature of an OIDC token, and the password in a URL."""
    for sign, secret in _SECRETS.items():
        if sign in text:
            text = secret.sub(r"\1***", text)
    return text

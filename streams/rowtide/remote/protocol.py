"""The version of what clients and servers say to each other, and where they may say it in the clear."""

from contextlib import suppress
from ipaddress import ip_address

from rowtide.errors import SettingsError

HEADER = "Rowtide-Protocol"
"""In every response, and in the SDK's requests."""
VERSION = "1"
"""It rises with any change that the other side could misread. Releases with the same one work together."""


def require_same_version(*, client: str = VERSION, server: str = VERSION) -> None:
    if client != server:
        raise SettingsError(
            f"The client speaks version {client[:20]} of Rowtide's protocol, and the server version "
            f"{server[:20]}. Upgrade the one that is behind."
        )


def is_loopback(host: str) -> bool:
    """Whether what is sent to that name or address stays on this machine."""
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"

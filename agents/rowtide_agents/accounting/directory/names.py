"""Distinguished names, as RFC 4514 spells them."""

import re

Key = tuple[tuple[tuple[str, str], ...], ...]
"""Equal for the spellings of one name."""

_SPECIAL = re.compile(r'[\\,+"<>;=#\x00-\x1f]|^ | \Z')
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2})|\\(.)", re.DOTALL)
_RDN = re.compile(r"(?:\\.|[^\\,])+", re.DOTALL)
_PAIR = re.compile(r"(?:\\.|[^\\+])+", re.DOTALL)


def child_of(base: str, attribute: str, value: str) -> str:
    escaped = _SPECIAL.sub(lambda found: f"\\{ord(found[0]):02X}", value)
    return f"{attribute}={escaped},{base}"


def folded(value: str) -> str:
    """A directory ignores letter case and extra spaces in a name."""
    return " ".join(value.casefold().split())


def key_of(dn: str) -> Key:
    return tuple(tuple(sorted(map(_pair, _PAIR.findall(rdn)))) for rdn in _RDN.findall(dn))


def _pair(text: str) -> tuple[str, str]:
    attribute, _, value = text.partition("=")
    plain = _ESCAPE.sub(lambda found: found[2] or bytes.fromhex(found[1].decode()), value.encode())
    return folded(attribute), folded(plain.decode(errors="replace"))

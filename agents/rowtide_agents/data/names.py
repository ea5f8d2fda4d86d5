"""What scopes, files, collections and storage elements may be called. A DID is `scope:name`."""

import re

from rowtide.errors import InputError

MOST_SCOPE_LENGTH = 25
MOST_NAME_LENGTH = 250
MOST_RSE_LENGTH = 64

_SCOPE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*")
_NAME = re.compile(r"[A-Za-z0-9/][A-Za-z0-9_./-]*")
_RSE = re.compile(r"[A-Z0-9]+([_-][A-Z0-9]+)*")


def check_scope(scope: str) -> str:
    if len(scope) > MOST_SCOPE_LENGTH or not _SCOPE.fullmatch(scope):
        raise InputError(
            f"{scope[:60]!r} cannot be a scope. It takes up to {MOST_SCOPE_LENGTH} letters, digits, _ and -, "
            "with single dots between words."
        )
    return scope


def is_name(name: str) -> bool:
    """A name is part of a path, so no piece of it may lead anywhere else."""
    is_spelt = len(name) <= MOST_NAME_LENGTH and _NAME.fullmatch(name)
    return bool(is_spelt) and {"", ".", ".."}.isdisjoint(name.removeprefix("/").split("/"))


def check_did(text: str) -> str:
    """With no colon, the scope is the name's first dotted field, or two of them for a user or a group."""
    scope, colon, name = text.partition(":")
    if not colon:
        fields, count = text.split("."), 2 if text.startswith(("user", "group")) else 1
        if len(fields) <= count:
            raise InputError(f"{text[:300]!r} has no scope. Write scope:name.")
        scope, name = ".".join(fields[:count]), text
    check_scope(scope)
    if not is_name(name):
        raise InputError(
            f"{name[:300]!r} cannot be a name. It has up to {MOST_NAME_LENGTH} letters, digits and _ - . /, "
            "starts with a letter, a digit or /, and has no empty, . or .. part between slashes."
        )
    return f"{scope}:{name}"


def scope_of(did: str) -> str:
    return did.partition(":")[0]


def name_of(did: str) -> str:
    return did.partition(":")[2]


def check_rse(name: str) -> str:
    if len(name) > MOST_RSE_LENGTH or not _RSE.fullmatch(name):
        is_only_case = len(name) <= MOST_RSE_LENGTH and _RSE.fullmatch(name.upper())
        raise InputError(
            f"{name[:80]!r} cannot name a storage element. It takes up to {MOST_RSE_LENGTH} capital letters "
            "and digits, with a single _ or - between words, as in RAL_DISK."
            + (f" Write {name.upper()}." if is_only_case else "")
        )
    return name

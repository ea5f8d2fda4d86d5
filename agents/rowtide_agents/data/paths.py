"""Where a file lies within a store, which follows from its DID alone."""

from collections.abc import Iterator
from hashlib import md5

from rowtide_agents.data.names import MOST_SCOPE_LENGTH

HASH, IDENTITY = NAMINGS = "hash", "identity"


def physical_path(did: str, naming: str = HASH) -> str:
    scope, _, name = did.partition(":")
    folder = scope.replace(".", "/") if scope.startswith(("user", "group")) else scope
    if naming == IDENTITY:
        return f"{folder}/{name}"
    digest = md5(did.encode(), usedforsecurity=False).hexdigest()
    return f"{folder}/{digest[:2]}/{digest[2:4]}/{name}"


def stored_path(did: str, naming: str) -> str:
    """A name that starts with a slash doubles one, and no store keeps that apart."""
    return physical_path(did, naming).replace("//", "/")


def dids_at(path: str, naming: str) -> Iterator[str]:
    """Every DID that would lie there. `user.ana:x` and `user:ana/x` can share a path, as can `x` and `/x`."""
    parts = path.split("/")
    for count in range(1, len(parts)):
        if len(scope := ".".join(parts[:count])) > MOST_SCOPE_LENGTH:
            return
        name = "/".join(parts[count + (0 if naming == IDENTITY else 2) :])
        yield from (
            did for did in (f"{scope}:{name}", f"{scope}:/{name}") if stored_path(did, naming) == path
        )


def rivals(did: str) -> set[str]:
    """The other DIDs that some store would keep in the same place."""
    return {other for naming in NAMINGS for other in dids_at(stored_path(did, naming), naming)} - {did}

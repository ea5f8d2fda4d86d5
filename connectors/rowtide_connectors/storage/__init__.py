"""Places that hold files: a folder, an S3 bucket or a WebDAV share."""

from rowtide_connectors.storage.opening import check_settings, open_store, overlap
from rowtide_connectors.storage.store import (
    CHUNK_BYTES,
    OWN_FOLDER,
    Missing,
    RootMissing,
    StorageError,
    Store,
)

__all__ = [
    "CHUNK_BYTES",
    "OWN_FOLDER",
    "Missing",
    "RootMissing",
    "StorageError",
    "Store",
    "check_settings",
    "open_store",
    "overlap",
]

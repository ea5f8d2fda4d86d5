"""Uploads."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, ValidationInfo, field_validator

from rowtide.errors import AlreadyExists, Error, Forbidden, InputError, LimitExceeded, NotFound
from rowtide_agents.data.catalog.rows import Collection, File, Replica, Reservation, Rse
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.checksums import Digest, Mismatch, verified
from rowtide_agents.data.depots import Depot, depot_of
from rowtide_agents.data.keeping.budget import Budget, Need
from rowtide_agents.data.keeping.elements import Elements
from rowtide_agents.data.keeping.holding import digest_in
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.names import name_of, scope_of
from rowtide_agents.data.operations.actor import Actor
from rowtide_agents.data.operations.collections import add_collection, add_members, require_unused
from rowtide_agents.data.operations.elements import find_rse
from rowtide_agents.data.operations.lifetimes import set_expiry
from rowtide_agents.data.operations.metadata import describe
from rowtide_agents.data.operations.operation import Office, inspects
from rowtide_agents.data.paths import rivals
from rowtide_agents.data.values import MOST_FILE_BYTES, Did, Lifetime, Metadata, RseName, end_of

UNKNOWN_SUMS = {"adler32": "0" * 8, "md5": "0" * 32}
"""With these an upload is rehearsed before it is read. `AlreadyExists` then means nothing."""

_RESERVED = timedelta(minutes=5)
_lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Upload(BaseModel, extra="forbid"):
    did: Did
    rse: RseName
    bytes: int = Field(ge=0, le=MOST_FILE_BYTES)
    adler32: Annotated[str, Field(pattern=r"^[0-9a-f]{8}$"), _lower]
    md5: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$"), _lower]
    dataset: Did | None = Field(default=None, description="A DID, or a name in the file's scope.")
    metadata: Metadata | None = None
    lifetime: Lifetime | None = None

    @field_validator("dataset", mode="before")
    @classmethod
    def _in_own_scope(cls, dataset: object, known: ValidationInfo) -> object:
        is_bare = isinstance(dataset, str) and ":" not in dataset and "did" in known.data
        return f"{scope_of(known.data['did'])}:{dataset}" if is_bare else dataset

    @property
    def digest(self) -> Digest:
        return Digest(self.bytes, self.adler32, self.md5)


@dataclass
class Uploaded:
    file: File
    is_new: bool
    """Otherwise that storage element already had it."""


class _Rehearsed(Exception):
    pass


@inspects
def rehearse_upload(office: Office, upload: Upload) -> bool:
    """Refuse now whatever an upload would be refused for. Says whether its content is needed."""
    return _rehearse(office, upload)[1]


def put(office: Office, upload: Upload, chunks: Iterable[bytes]) -> Uploaded:
    """Store a file and register it. The same again changes nothing, and other content is refused."""

    def reserving() -> Iterator[bytes]:
        yield from verified(chunks, upload.digest, f"What came for {upload.did}")
        # The store shows the file only after this, so two uploads cannot both take one name.
        with office.catalog.writing() as work:
            _admit(work, office.actor, upload)
            work.add(Reservation(upload.did, upload.md5, work.now + _RESERVED))

    depot, is_needed, draft = _rehearse(office, upload)
    if is_needed:
        try:
            depot.write(upload.did, reserving(), upload.bytes, draft)
        except Mismatch as error:
            raise InputError(f"{error} The file may have changed while it was read.") from None
    try:
        with office.catalog.writing() as work:
            return Uploaded(_register(work, office.actor, upload, is_written=is_needed), is_needed)
    except (AlreadyExists, Forbidden, InputError, NotFound):
        if is_needed:
            with suppress(Error):
                _own_up(office, upload)
        raise


def _own_up(office: Office, upload: Upload) -> None:
    """It was stored and then refused, as when its dataset has closed meanwhile. The catalog must know."""
    with office.catalog.writing() as work:
        if not (file := work.get(File, upload.did)) or digest_in(file) == upload.digest:
            bare = upload.model_copy(update={"dataset": None, "metadata": None})
            _register(work, office.actor, bare, is_written=True)
        elif replica := work.get(Replica, upload.did, upload.rse):
            # It outlasted its reservation, and another upload took the name.
            with holdings(work, [upload.did]) as held:
                held[upload.did].spoil(upload.rse, "Another upload has written over it.", replica.created_at)


def _rehearse(office: Office, upload: Upload) -> tuple[Depot, bool, str]:
    with suppress(_Rehearsed), office.catalog.writing() as work:
        is_needed = _admit(work, office.actor, upload)
        _register(work, office.actor, upload, is_written=is_needed)
        found = depot_of(work.catalog_id, work.one(Rse, upload.rse)), is_needed, work.new_id()
        raise _Rehearsed
    return found


def _admit(work: Work, actor: Actor, upload: Upload) -> bool:
    """Returns whether the storage element lacks it."""
    actor.scope_of(work, upload.did, to_change=True)
    rse, replica = find_rse(work, upload.rse), work.get(Replica, upload.did, upload.rse)
    _require_own_name(work, actor, upload)
    if is_needed := not (replica and replica.state == "AVAILABLE"):
        if work.is_paused:
            raise InputError(
                "Data management is paused, and takes no uploads. rowtide data resume ends that."
            )
        if not rse.can_write:
            raise InputError(f"{rse.rse} is closed to writing.")
        if replica and replica.busy_until and replica.busy_until > work.now:
            raise InputError(f"The copy of {upload.did} at {rse.rse} is being deleted. Try again later.")
    # A copy that was only cached is kept from now on, so that takes quota too.
    if not (replica and (replica.locks or replica.uploader)):
        need = Need(upload.bytes, 0 if replica and replica.state != "UNAVAILABLE" else upload.bytes)
        if obstacle := Budget(work, Elements(work), actor.enrol(work)).obstacle(rse.rse, need):
            raise LimitExceeded(f"{upload.did} cannot be uploaded: {obstacle}.")
    return is_needed


def _require_own_name(work: Work, actor: Actor, upload: Upload) -> None:
    if (file := work.get(File, upload.did)) and file.state != "ERASED":
        if digest_in(file) != upload.digest:
            raise AlreadyExists(
                f"{upload.did} already exists with other content. A file never changes, and all of a scope's "
                "datasets share its names. Give this one another name, or upload a folder above it."
            )
        return
    require_unused(work, upload.did)
    others = rivals(upload.did)
    reserved = (
        each for each in work.among(Reservation, "did", {upload.did, *others}) if each.until > work.now
    )
    if any((each.did, each.md5) != (upload.did, upload.md5) for each in reserved):
        raise AlreadyExists(
            "Other content is being uploaded under that name. If that was cut off, wait a few minutes."
        )
    for other in work.among(File, "did", others):
        name = other.did if actor.may_name(work, other.did) else "another file"
        raise AlreadyExists(
            f"{upload.did} would have the same path in a store as {name}. Choose another name."
        )


def _register(work: Work, actor: Actor, upload: Upload, *, is_written: bool) -> File:
    did, account = upload.did, actor.enrol(work)
    _require_own_name(work, actor, upload)
    if not (file := work.get(File, did)):
        file = work.add(
            File(did, scope_of(did), name_of(did), "AVAILABLE", *upload.digest, account, work.now)
        )
        # One more copy of an older file must not bring an end to all the others.
        set_expiry(work, file, end_of(upload.lifetime, work.now))
    with holdings(work, [did]) as held:
        if not is_written and upload.rse not in held[did].good:
            raise InputError(f"The copy of {did} at {upload.rse} has just gone. Upload it again.")
        held[did].arrive(find_rse(work, upload.rse).rse, uploader=account)
    if reservation := work.get(Reservation, did):
        work.remove(reservation)
    describe(work, file, upload.metadata or {})
    if upload.dataset:
        is_known = work.get(Collection, upload.dataset) or work.get(File, upload.dataset)
        if not is_known:
            add_collection(work, actor, upload.dataset, "DATASET")
        add_members(
            work, actor.collection(work, upload.dataset, to_change=True), [file], ignore_duplicates=True
        )
    return replace(file)

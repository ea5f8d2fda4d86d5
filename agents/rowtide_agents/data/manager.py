"""Data management from Python. Each operation's own function documents it.

with rowtide.connect("./data") as db:
    data = DataManager(db)
    data.add_rule("run13:raw", copies=2, rses="tier=1")
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel

from rowtide import aio
from rowtide.blocking import Connection
from rowtide.concurrency.tasks import cancel_all
from rowtide.errors import AlreadyExists, Error, NotFound
from rowtide.remote.session import RemoteSession
from rowtide.session import Session
from rowtide.views.progress import looks
from rowtide_agents.applications import catch_up, stand_in
from rowtide_agents.data import local_files
from rowtide_agents.data.agents.checks import Checked
from rowtide_agents.data.application import NAME
from rowtide_agents.data.catalog.rows import File, Rule
from rowtide_agents.data.desk import Desk, LocalDesk
from rowtide_agents.data.local_files import OnBytes
from rowtide_agents.data.operations import (
    accounts,
    checking,
    collections,
    downloads,
    elements,
    explaining,
    lifetimes,
    metadata,
    oversight,
    replicas,
    rules,
    scopes,
    searching,
    subscriptions,
)
from rowtide_agents.data.operations.operation import Operation, Page, checked
from rowtide_agents.data.operations.uploads import Uploaded
from rowtide_agents.data.remote import RemoteDesk
from rowtide_agents.data.values import Span

P = ParamSpec("P")
T = TypeVar("T")
AnyPath = str | os.PathLike[str]
Timeout = float | timedelta | str | None

_STATUS_SECONDS = 2


class _Waiting(BaseModel):
    timeout: Span | None


def _method(operation: Operation[P, T]) -> Callable[..., T]:
    """Its parameters are checked when it is called, since they take text for sizes and lengths of time."""

    def method(self: "DataManager", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        given = operation.bind(*arguments, **keywords)
        return self._run(lambda desk: desk.perform(operation, given), changes=operation.writes)

    return operation.describing(method)


def _listing(operation: Operation[P, Page[T]]) -> Callable[Concatenate["DataManager", P], Iterator[T]]:
    """The first page is asked for at once, so a mistake is raised by the call."""

    def method(self: "DataManager", /, *arguments: P.args, **keywords: P.kwargs) -> Iterator[T]:
        def ask(after: list[str] | None) -> Page[T]:
            return self._run(lambda desk: desk.perform(operation, given.model_copy(update={"after": after})))

        def items(page: Page[T]) -> Iterator[T]:
            yield from page.items
            while page.after:
                yield from (page := ask(page.after)).items

        given = operation.bind(*arguments, **keywords)
        return items(ask(None))

    return operation.describing(method)


class DataManager:
    """On a folder, a Kafka cluster or a server. Threads may share one."""

    add_scope = _method(scopes.add_scope)
    update_scope = _method(scopes.update_scope)
    list_scopes = _method(scopes.list_scopes)

    add_dataset = _method(collections.add_dataset)
    add_container = _method(collections.add_container)
    attach = _method(collections.attach)
    detach = _method(collections.detach)
    close_collection = _method(collections.close_collection)
    make_monotonic = _method(collections.make_monotonic)
    set_lifetime = _method(lifetimes.set_lifetime)
    erase = _method(lifetimes.erase)

    set_metadata = _method(metadata.set_metadata)
    unset_metadata = _method(metadata.unset_metadata)
    declare_key = _method(metadata.declare_key)
    list_keys = _method(metadata.list_keys)

    show = _method(searching.show)
    search = _listing(searching.search)
    list_content = _listing(searching.list_content)
    list_files = _listing(searching.list_files)

    add_rse = _method(elements.add_rse)
    update_rse = _method(elements.update_rse)
    remove_rse = _method(elements.remove_rse)
    list_rses = _method(elements.list_rses)

    add_rule = _method(rules.add_rule)
    update_rule = _method(rules.update_rule)
    move_rule = _method(rules.move_rule)
    remove_rule = _method(rules.remove_rule)
    get_rule = _method(rules.get_rule)
    explain_rule = _method(explaining.explain_rule)
    list_rules = _listing(rules.list_rules)
    list_locks = _listing(rules.list_locks)
    list_transfers = _listing(rules.list_transfers)

    locate = _method(downloads.locate)
    list_replicas = _listing(replicas.list_replicas)
    release_uploads = _method(replicas.release_uploads)
    declare_bad = _method(replicas.declare_bad)

    add_subscription = _method(subscriptions.add_subscription)
    update_subscription = _method(subscriptions.update_subscription)
    remove_subscription = _method(subscriptions.remove_subscription)
    list_subscriptions = _method(subscriptions.list_subscriptions)

    set_quota = _method(accounts.set_quota)
    remove_quota = _method(accounts.remove_quota)
    list_usage = _method(accounts.list_usage)
    charge_to = _method(accounts.charge_to)
    charge_now = _method(accounts.charge_now)
    adopt_account = _method(accounts.adopt_account)

    status = _method(oversight.status)
    pause = _method(oversight.pause)
    resume = _method(oversight.resume)

    def __init__(self, db: Connection) -> None:
        self._db = db

    def install(self, catalog: str | None = None) -> None:
        """Make the file catalog at this URL. The first storage element or scope makes it in a SQLite file."""
        if catalog:
            try:
                self._db.execute(f"CREATE APPLICATION {NAME} WITH (url = ?)", [catalog])
            except AlreadyExists as error:
                raise AlreadyExists(
                    f"{error} To move a file catalog, back up, and restore with --catalog-url."
                ) from None
        else:
            self._db.execute(f"CREATE APPLICATION IF NOT EXISTS {NAME}")
        self._db.run(lambda db: catch_up(db, NAME))

    def upload(
        self,
        paths: AnyPath | Sequence[AnyPath],
        *,
        rse: str,
        scope: str,
        dataset: str | None = None,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        lifetime: timedelta | str | None = None,
        on_bytes: OnBytes | None = None,
    ) -> list[Uploaded]:
        """Store files, or all those within folders. After a failure, the same call does what is left.

        `dataset` is a name in the scope, or a DID, and is made if it is missing. The metadata is each
        file's, and the lifetime each new file's.
        """
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        found = local_files.named(list(map(local_files.path_of, given)), scope, name)
        terms = {"rse": rse, "dataset": dataset, "metadata": metadata, "lifetime": lifetime}
        return self._run(lambda desk: local_files.upload(desk, found, terms, on_bytes), changes=True)

    def download(
        self,
        did: str | Sequence[str],
        folder: AnyPath = ".",
        *,
        rse: str | None = None,
        overwrite: bool = False,
        on_bytes: OnBytes | None = None,
    ) -> list[Path]:
        """Fetch a file, or all of a collection's, to `folder/scope/name`. Those already there are skipped.

        With * or ? in `did`, it fetches all that match. If a collection is incomplete, it fetches the rest
        and then fails.
        """
        wanted, losses = dict[str, File](), dict[str, str]()
        for given in [did] if isinstance(did, str) else did:
            dids = [each.did for each in self.search(given)] if searching.has_wildcards(given) else [given]
            if not dids:
                raise NotFound(f"Nothing matches {given}.")
            for each in dids:
                wanted |= {file.did: file for file in self.list_files(each)}
                if each not in wanted and (missing := self.show(each).missing):
                    losses[each] = missing
        files, lost = list(wanted.values()), list(losses.values())
        return self._run(
            lambda desk: local_files.download(
                desk, files, lost, local_files.path_of(folder), rse, overwrite, on_bytes
            ),
            changes=True,
        )

    def wait(
        self, id: str, *, timeout: Timeout = None, on_look: Callable[[Rule], None] | None = None
    ) -> rules.RuleReport:
        """Until the rule is OK, or can get no further. With no worker, a direct connection does the work."""

        async def watch(db: aio.Connection, desk: Desk) -> rules.RuleReport:
            helping, next_status = asyncio.create_task(stand_in(db, NAME)), 0.0
            try:
                async with asyncio.timeout(seconds):
                    async for _ in looks():
                        rule = await desk.perform(rules.get_rule, rules.get_rule.bind(id))
                        if on_look:
                            on_look(rule)
                        if helping.done():
                            helping.result()
                        if rule.state not in ("REPLICATING", "STUCK") or _has_stopped(rule):
                            break
                        if time.monotonic() > next_status:
                            if (await desk.perform(oversight.status, oversight.status.bind())).is_paused:
                                break
                            next_status = time.monotonic() + _STATUS_SECONDS
            except TimeoutError:
                raise Error(f"The rule {id} is still replicating after {seconds:g} seconds.") from None
            finally:
                await cancel_all([helping])
            await catch_up(db, NAME)
            return rule

        length = checked(_Waiting, {"timeout": timeout}).timeout
        seconds = None if length is None else length.total_seconds()
        return self._db.run(lambda db: watch(db, _desk_of(db)))

    def check(
        self,
        rse: str,
        *,
        quick: bool = False,
        heal: bool = True,
        on_part: Callable[[Checked], None] | None = None,
    ) -> Checked:
        """Find a storage element's lost, corrupt and unregistered files. A worker then heals the bad copies.

        With `quick`, sizes are compared and nothing is read. `on_part` is given the totals so far.
        """

        async def check(desk: Desk) -> Checked:
            whole = Checked(0, 0, [], [""])
            while whole.after:
                asked = checking.check_copies.bind(rse, quick=quick, heal=heal, after=whole.after)
                part = await desk.perform(checking.check_copies, asked)
                findings = whole.findings + part.findings
                whole = Checked(whole.copies + part.copies, whole.bytes + part.bytes, findings, part.after)
                if on_part:
                    on_part(whole)
            whole.findings += await desk.perform(
                checking.find_unregistered, checking.find_unregistered.bind(rse)
            )
            return whole

        return self._run(check, changes=True)

    def _run(self, work: Callable[[Desk], Awaitable[T]], *, changes: bool = False) -> T:
        """With no worker, it publishes its own changes, so that SQL sees them."""

        async def run(db: aio.Connection) -> T:
            try:
                result = await work(_desk_of(db))
            except Error as error:
                if changes and not error.transient:
                    await catch_up(db, NAME)
                raise
            if changes:
                await catch_up(db, NAME)
            return result

        return self._db.run(run)


def _has_stopped(rule: Rule) -> bool:
    """It is stuck, with nothing on its way and no repair due."""
    is_repairing = rule.retry_at and rule.retry_at <= datetime.now(UTC)
    return rule.state == "STUCK" and not (rule.locks_replicating or rule.files_pending or is_repairing)


def _desk_of(db: aio.Connection) -> Desk:
    if isinstance(db.backend, RemoteSession):
        return RemoteDesk(db.backend.transport)
    assert isinstance(db.backend, Session)
    return LocalDesk(db.backend)

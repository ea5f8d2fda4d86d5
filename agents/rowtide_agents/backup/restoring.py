"""Restores a backup, so that nothing in it can touch what the original may still be using."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rowtide.applications.databases import OwnDatabase, new_place, open_database, prompt
from rowtide.applications.options import check_options
from rowtide.archives.folder import Folder
from rowtide.catalog import Catalog, journal
from rowtide.catalog.archives import Archive, ArchiveOptions
from rowtide.coordination.log_clock import log_time
from rowtide.errors import AlreadyExists, Error, LogError, NotFound, TopicGone
from rowtide.log import Log, Partition
from rowtide.log.opening import open_as_stored
from rowtide.log.restored import Filling, Original
from rowtide.settings import Settings
from rowtide_agents.backup.contents import Contents, GroupPositions
from rowtide_agents.backup.copying import OF_THE_MOMENT, OWN_PREFIX
from rowtide_agents.backup.file import BackupReader, reading


class Restored(NamedTuple):
    taken_at: datetime
    tables: int
    paused: list[str]
    """The statements that start again the sources and sinks which were running."""
    warnings: list[str]


async def restore(
    settings: Settings, path: Path, *, archive_url: str | None = None, database_urls: Mapping[str, str] = {}
) -> Restored:
    """Into an empty log, wholly or not at all. With `archive_url`, every archive moves under it.

    An application's own database goes to the empty one that `database_urls` gives, or else to a new file.
    """
    for name, url in database_urls.items():
        check_options(name, {"url": url})
    if archive_url:
        ArchiveOptions.of({"url": archive_url})
    with reading(path) as file:
        contents = file.contents()
        log = await open_as_stored(settings.url, timeout=settings.timeout)
        try:
            filling = Filling(log, await _age(log, contents))
            await _make_room(log)
            async with AsyncExitStack() as undoing:
                undoing.push_async_callback(_abandon, filling)
                filled = await _fill(filling, file, contents)
                restored = await _set_apart(filled, file, contents, archive_url, undoing)
                warnings = await _fill_databases(filled, file, contents, database_urls, undoing)
                restored.warnings.extend(warnings)
                await filling.finish()
                undoing.pop_all()
            return restored
        except TopicGone:
            raise LogError(
                "Another restore into this log has taken over, or its topics were deleted."
            ) from None
        finally:
            await log.close()


async def _age(log: Log, contents: Contents) -> int:
    # Each tuple is judged by the schemas and rules of its time, so new ones must be the latest.
    if (age := await log_time(log) - contents.taken_at) < 0:
        raise LogError(f"The log's clock is {-age / 1000:,.0f} s before the backup's time. Set it right.")
    return age


async def _make_room(log: Log) -> None:
    await Filling.clear_unfinished(log)
    own = [topic for topic in await log.find_topics(OWN_PREFIX) if topic.name not in OF_THE_MOMENT]
    if any((await log.ends([each for topic in own for each in topic.partitions])).values()):
        raise AlreadyExists(
            "The log is in use. Restore into a new folder, or a Kafka cluster that no Rowtide has run on."
        )
    # Merely connecting makes these.
    await log.delete_topics(own)


async def _fill(filling: Filling, file: BackupReader, contents: Contents) -> Log:
    await filling.begin([each.spec for each in contents.topics])
    for each in contents.topics:
        # Caches go by the catalog's id, and the original's may hold what came after the backup.
        kept_id = None if each.topic.name == journal.TOPIC else each.topic.id
        originals = [
            Original(copy.start, copy.end, copy.leaps, map(file.piece, copy.pieces))
            for copy in each.partitions
        ]
        await filling.fill(each.topic.name, kept_id, originals)
    log = await filling.filled()
    await _restore_groups(log, contents.groups)
    return log


async def _set_apart(
    log: Log, file: BackupReader, contents: Contents, archive_url: str | None, undoing: AsyncExitStack
) -> Restored:
    catalog = await Catalog.open(log)
    await catalog.archives.finish_interrupted()
    for archive in catalog.archives.all():
        moved = _moved(archive, archive_url)
        undoing.callback(_purge, folder := Folder(moved))
        await _fill_folder(folder, file, contents.archives.get(archive.id, {}))
        await catalog.archives.update(archive, folder_id=moved.folder_id, options=moved.options)
    running = [each for each in catalog.connectors.all() if each.state == "ready" and not each.paused]
    for connector in catalog.connectors.all():
        await catalog.connectors.update(connector, paused=True, is_inherited=True)
    warnings = [
        f"{table.name} adopts the topic {table.tuples.name}, which this log lacks. Create the table again."
        for table in catalog.tables()
        if table.adoption and await log.find_topic(table.tuples.name) != table.tuples
    ]
    resuming = [f"ALTER {each.role.upper()} {each.name} RESUME" for each in running]
    return Restored(
        datetime.fromtimestamp(contents.taken_at / 1000, UTC), len(catalog.tables()), resuming, warnings
    )


async def _fill_databases(
    log: Log, file: BackupReader, contents: Contents, urls: Mapping[str, str], undoing: AsyncExitStack
) -> list[str]:
    """Returns warnings."""
    catalog = await Catalog.open(log)
    owners = {each.name: each for each in catalog.applications.all() if each.has_database}
    for name in urls.keys() - owners.keys():
        raise NotFound(f"The backup has no application {name} with a database of its own.")
    for name, application in owners.items():
        place = new_place(name, urls.get(name))
        with closing(database := open_database(log, name, application.id, **place)):
            database.load(map(file.file, contents.databases[application.id]))
        undoing.callback(_unload, database)
        await catalog.journal.change(partial(catalog.applications.move, name=name, place=place))
        await log.append([prompt(application)])
    return [
        f"The agents of {name} are paused. Once the original has stopped for good, run rowtide {name} resume."
        for name in owners
    ]


def _unload(database: OwnDatabase) -> None:
    with suppress(Error), closing(database):
        database.unload()


async def _restore_groups(log: Log, groups: Sequence[GroupPositions]) -> None:
    topics, by_group = set(await log.find_topics("")), defaultdict[str, dict[Partition, int]](dict)
    for each in groups:
        if each.topic in topics:
            by_group[each.group] |= zip(each.topic.partitions, each.positions, strict=True)
    async with log.writer(f"rowtide.restore.{uuid.uuid4().hex}") as writer:
        for group, positions in by_group.items():
            async with writer.transaction() as transaction:
                await transaction.advance(group, positions)


def _moved(archive: Archive, url: str | None) -> Archive:
    """An archive deletes the files in its folder that it does not know, so two must never share one."""
    options = archive.options.model_copy(update={"url": url} if url else {})
    return archive._replace(folder_id=uuid.uuid4().hex, options=options)


async def _fill_folder(folder: Folder, file: BackupReader, members: Mapping[str, str]) -> None:
    folder.create()
    for path, member in members.items():
        folder.write(path, file.file(member))
        # A thread would go on writing after Ctrl-C had removed the folder.
        await asyncio.sleep(0)


def _purge(folder: Folder) -> None:
    with suppress(Error):
        folder.purge()


async def _abandon(filling: Filling) -> None:
    """If this fails too, the next restore does it."""
    with suppress(Error):
        await filling.abandon()

"""CREATE, ALTER and DROP ARCHIVE, and SHOW ARCHIVES."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rowtide.archives.folder import Folder
from rowtide.archives.manifest import File
from rowtide.catalog.archives import Archive, ArchiveOptions
from rowtide.clock import micros, now_micros
from rowtide.engine import Engine
from rowtide.errors import AlreadyExists, ArchiveDamaged, Error, NotFound, QueryError, TableChanged
from rowtide.results import Result
from rowtide.sql.conditions import condition_columns
from rowtide.sql.dialect import quote, table_name, with_clause
from rowtide.sql.object_syntax import ArchiveStatement
from rowtide.sql.source import source
from rowtide.statements.definitions import Definer
from rowtide.statements.existence import conditionally
from rowtide.survey.agents import AgentStatus
from rowtide_schemas.table import check_name

if TYPE_CHECKING:
    from rowtide.session import Session


async def run(session: "Session", statement: ArchiveStatement, definer: Definer) -> None:
    entries, verb = session.engine.catalog.archives, statement.action.replace("SET", "ALTER").lower()
    session.access.require_admin(f"{verb} an archive")
    await entries.finish_interrupted()
    with conditionally(statement, lambda: entries.find(statement.name)):
        match statement.action:
            case "CREATE":
                await _create(session, statement, definer)
            case "SET":
                await _alter(session.engine, statement, definer)
            case "DROP":
                await _drop(session.engine, statement)


async def _create(session: "Session", statement: ArchiveStatement, definer: Definer) -> None:
    entries, where = session.engine.catalog.archives, statement.args["where"]
    check_name("archive", statement.name)
    options = ArchiveOptions.of(definer.options(statement))
    table = session.access.table(table_name(statement.args["table"], session.database))
    table.require_log()
    if table.adoption:
        raise QueryError(
            f"{table.name} adopts a topic, whose owner may remove records before an archive has them. "
            "Archive a table of Rowtide's own."
        )
    if taken := entries.find(statement.name):
        raise AlreadyExists(f"Archive {taken.name} already exists.")
    columns: tuple[str, ...] = ()
    if where:
        schema, role = table.definition.schema, "An archive's predicate"
        columns = await asyncio.to_thread(condition_columns, session.duck, where, schema, role)
    archive = Archive.new(statement.name, table, options, where and source(where), columns)
    folder = Folder(archive)
    await asyncio.to_thread(folder.create)
    try:
        await entries.create(archive, table)
    except (AlreadyExists, TableChanged):
        with suppress(Error):
            await asyncio.to_thread(folder.purge)
        raise


async def _alter(engine: Engine, statement: ArchiveStatement, definer: Definer) -> None:
    """The order of these lines keeps every listed file in the folder that the catalog names."""
    before, given = engine.catalog.archives.get(statement.name), definer.options(statement)
    after = before._replace(options=ArchiveOptions.of(before.options.model_dump(exclude_none=True) | given))
    folder = Folder(after) if given.keys() - {"flush_every", "merge"} else None
    if folder:
        lacking = await _lacking(engine, folder)
        if lacking or not await asyncio.to_thread(folder.is_present):
            raise QueryError(
                f"{after.options.url} lacks {after.folder_name}/{lacking[0].path if lacking else ''}. "
                "Stop the workers, and copy or move the archive's whole folder there first."
            )
    await engine.catalog.archives.update(before, options=after.options)
    # A task that takes its name back after this reads the new options.
    for partition in after.changelog.partitions:
        async with engine.log.writer(f"{after.agent_id}.{partition.number}"):
            pass
    if folder:
        # A worker may have committed to the old folder since the look above.
        for file in await _lacking(engine, folder):
            # One that a worker has merged meanwhile is in neither.
            with suppress(ArchiveDamaged):
                content = await asyncio.to_thread(Folder(before).content, file)
                await asyncio.to_thread(folder.write, file.path, content)


async def _lacking(engine: Engine, folder: Folder) -> list[File]:
    files = [file for chain in await engine.archives.chains(folder.archive) for file in chain.files()]
    return await asyncio.to_thread(folder.lacking, files)


async def _has_only_copy(engine: Engine, archive: Archive) -> bool:
    """Whether queries find tuples through it that they could not find without it."""
    table = engine.catalog.table(archive.table_name)
    retention = table.definition.options.history_retention
    since = max(0, now_micros() - micros(retention)) // 1000 if retention else None
    visible = await engine.log.starts(table.tuples.partitions, since=since)
    others = [each for each in engine.catalog.archives.of(table) if each.id != archive.id]
    copies = [each.starts for each in others if each.where in (None, archive.where)]
    for partition, chain in zip(table.tuples.partitions, await engine.archives.chains(archive), strict=True):
        elsewhere = min([visible[partition], *(starts[partition.number] for starts in copies)])
        if chain.end < elsewhere or any(each.files and each.start < elsewhere for each in chain.segments):
            return True
    return False


async def _drop(engine: Engine, statement: ArchiveStatement) -> None:
    archive = engine.catalog.archives.get(statement.name)
    if not statement.text("ending") and await _has_only_copy(engine, archive):
        raise QueryError(
            f"The archive {archive.name} has the only copy of some tuples of {archive.table_name}, and no "
            "query could read them again. Add FORCE to drop it and keep its files, or PURGE to delete them. "
            "ALTER ARCHIVE changes its url or its other options."
        )
    folder = Folder(archive) if statement.text("ending") == "PURGE" else None
    if folder:
        await asyncio.to_thread(folder.require_present)
    await engine.catalog.archives.drop(archive)
    if folder:
        await asyncio.to_thread(folder.purge)


def create_statement(session: "Session", name: str) -> str:
    archive = session.engine.catalog.archives.get(name)
    options, table = archive.options.model_dump(exclude_none=True), ".".join(map(quote, archive.table_name))
    where = f" WHERE {archive.where}" if archive.where else ""
    return f"CREATE ARCHIVE {quote(archive.name)}{with_clause(options)} AS\nSELECT * FROM {table}{where}"


async def show(session: "Session") -> Result:
    session.access.require_admin("list archives")
    archives = sorted(session.engine.catalog.archives.all(), key=lambda archive: archive.name.lower())
    agents, rows = await session.host.survey.agents(fresh=True), []
    for archive in archives:
        if agent := agents.get(archive.agent_id):
            with suppress(NotFound):
                rows.append(await _described(session.engine, archive, agent))
    texts = dict.fromkeys(("name", "table", "predicate", "folder", "state"), "string")
    return Result.of_rows(
        rows, **texts, **dict.fromkeys(("lag", "tuples", "files", "bytes"), "int64"), error="string"
    )


async def _described(engine: Engine, archive: Archive, agent: AgentStatus) -> dict[str, Any]:
    files = [file for chain in await engine.archives.chains(archive) for file in chain.files()]
    return {
        "name": archive.name,
        "table": str(archive.table_name),
        "predicate": archive.where,
        "folder": f"{archive.options.url.rstrip('/')}/{archive.folder_name}",
        "state": agent.state,
        "lag": agent.lag,
        "tuples": sum(file.rows for file in files),
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "error": agent.error,
    }

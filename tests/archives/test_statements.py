import pytest

import rowtide
from rowtide.archives.folder import Folder
from rowtide_agents.worker import Worker
from tests.archives.helpers import DAY, EVENTS, archiving, events, expire, files_in, numbers
from tests.engine.helpers import records_in, running, work
from tests.support import eventually


async def test_create_show_and_drop(db, engine, folder):
    await db.execute(f"{EVENTS}; {archiving(folder)}; {archiving(folder, name='IF NOT EXISTS COLD')}")
    with pytest.raises(rowtide.AlreadyExists):
        await db.execute("CREATE ARCHIVE cold WITH (url = ?) AS SELECT * FROM events", [str(folder)])
    await db.publish("events", events(range(5)))
    [shown] = await db.execute("SHOW ARCHIVES")
    assert (shown["state"], shown["lag"] >= 5, shown["files"]) == ("no worker", True, 0)
    await work(engine)
    [shown], files = await db.execute("SHOW ARCHIVES"), files_in(folder)
    assert (shown["lag"], shown["tuples"], shown["files"]) == (0, 5, len(files))
    assert (shown["bytes"], shown["folder"]) == (sum(f.stat().st_size for f in files), str(*folder.iterdir()))
    with pytest.raises(rowtide.QueryError, match=r"archive cold reads main\.events\. Add CASCADE"):
        await db.execute("DROP TABLE events")
    changelog = engine.catalog.archives.get("cold").changelog
    await db.execute(f"DROP TABLE events CASCADE; DROP ARCHIVE IF EXISTS cold; {EVENTS}; {archiving(folder)}")
    await work(engine)
    assert not await engine.log.find_topic(changelog.name)
    assert (await numbers(db), files_in(folder)) == ([], files)


async def test_files_are_their_owners_until_the_archives_folder_is_shared(db, engine, folder):
    def modes(paths):
        return {(path.is_dir(), path.stat().st_mode & 0o777) for path in paths}

    await db.execute(f"{EVENTS}; {archiving(folder)}")
    await db.publish("events", events([1]))
    await work(engine)
    private = {folder, *folder.rglob("*")}
    assert modes(private) == {(True, 0o700), (False, 0o600)}
    next(folder.iterdir()).chmod(0o750)
    await db.publish("events", events([1], step=DAY))
    await work(engine)
    assert modes({*folder.rglob("*")} - private) == {(True, 0o750), (False, 0o640)}


async def test_the_only_copy_is_not_dropped_unasked_and_can_be_moved(db, engine, folder):
    await db.execute(f"{EVENTS}; {archiving(folder)}; {archiving(folder, name='spare')}")
    await db.publish("events", events(range(5)))
    await expire(db, engine)
    await db.execute("DROP ARCHIVE spare")
    with pytest.raises(rowtide.QueryError, match="only copy"):
        await db.execute("DROP ARCHIVE cold")
    moved = folder.with_name("moved")
    move = f"ALTER ARCHIVE cold SET (url = '{moved}', flush_every = '10ms')"
    async with running(Worker(engine).run()):
        with pytest.raises(rowtide.QueryError, match=r"lacks cold-.*parquet"):
            await db.execute(move)
        folder.rename(moved)
        with pytest.raises(rowtide.ArchiveDamaged, match="If it has moved"):
            await numbers(db)
        await db.execute(move)
        await db.publish("events", events([5]))

        async def is_archived():
            return [row["tuples"] for row in await db.execute("SHOW ARCHIVES")] == [6]

        await eventually(is_archived)
    assert (await numbers(db), folder.exists()) == (list(range(6)), False)
    await db.execute("DROP ARCHIVE cold FORCE")
    assert (await numbers(db), bool(files_in(moved))) == ([], True)


async def test_bad_statements_are_refused_by_name_without_repeating_a_secret(db, folder):
    await db.execute(EVENTS)
    (taken := folder.with_name("taken")).touch()
    for sql, message in [
        (archiving("relative"), "absolute path"),
        (archiving("s3://key:hunter2@bucket/x"), "keeps no secret"),
        (archiving(folder, ", access_key = 'env:A', secret_key = 'hunter2'"), "secret_key: write env:NAME"),
        (archiving(folder, ", flush = 1"), "no option flush"),
        (archiving(folder, ", flush_every = '0s'"), "flush_every"),
        (archiving("env:ROWTIDE_NO_SUCH_PLACE"), "env:ROWTIDE_NO_SUCH_PLACE, .* is unset"),
        (archiving(taken), "cannot write .*Not a directory"),
        (archiving(folder, where="WHERE random() > 0.5"), "cannot use random"),
        (archiving(folder, where="WHERE sight = 1"), "no column sight"),
        (archiving(folder, where="LIMIT 1"), "Write CREATE ARCHIVE"),
        (archiving(folder).replace("*", "n"), "Write CREATE ARCHIVE"),
        (archiving(folder, table="nothing"), "no table"),
        (archiving(folder, name='"../up"'), "cannot name"),
        ("DROP ARCHIVE cold", "no archive cold"),
    ]:
        with pytest.raises(rowtide.Error, match=message) as refusal:
            await db.execute(sql)
        assert "hunter2" not in str(refusal.value)
    assert not len(await db.execute("SHOW ARCHIVES"))
    assert not folder.exists()


async def test_an_archive_on_s3(db, engine, s3, monkeypatch):
    for name, setting in {"PLACE": "s3://cold/grid", "KEY": "someone", "SECRET": "hunter2"}.items():
        monkeypatch.setenv(f"COLD_{name}", setting)
    options = f", endpoint = '{s3}', region = 'us-east-1', access_key = 'env:COLD_KEY', secret_key = 'env:COLD_SECRET'"
    await db.execute(EVENTS.replace("= 2", "= 1"))
    with pytest.raises(rowtide.ArchiveError, match="NO_SUCH_BUCKET"):
        await db.execute(archiving("s3://absent", options))
    await db.execute(archiving("env:COLD_PLACE", options))
    await db.publish("events", events(range(3)))
    await work(engine)
    # Large enough to be read by ranges.
    await db.execute(
        "INSERT INTO events SELECT range, 'RAL', sha256(range::TEXT), '2021-01-01' FROM range(3, 50000)"
    )
    await expire(db, engine)
    assert await numbers(db) == list(range(50_000))
    catalog = await records_in(engine, await engine.log.find_topic("_rowtide.catalog"))
    assert not any(b"hunter2" in content for _, _, content in catalog)

    archive = engine.catalog.archives.get("cold")
    [chain] = await engine.archives.chains(archive)
    lost = next(chain.files()).path
    Folder(archive).delete([lost])
    with pytest.raises(rowtide.ArchiveDamaged, match=f"{lost} of the archive cold is missing"):
        await numbers(db)
    assert len(Folder(archive).paths()) > 1
    await db.execute("DROP ARCHIVE cold PURGE")
    assert Folder(archive).paths() == []


async def test_a_predicate_is_known_however_it_is_spelt(db, engine, folder):
    await db.execute(f"{EVENTS}; {archiving(folder, where='WHERE n > 0 AND site = ' + repr('CERN'))}")
    await db.publish("events", events(range(7)))
    await expire(db, engine)
    assert await numbers(db, "x WHERE 'CERN' = x.site AND 0 < n") == [3, 6]
    assert await numbers(db, "WHERE site IN (?) AND n > ?", ["CERN", 0]) == [3, 6]
    assert await numbers(db, "WHERE site = 'CERN' AND ? > n", [0]) == []
    assert (await db.history("FROM events WHERE site = ? AND n > 0", ["RAL"])).warnings

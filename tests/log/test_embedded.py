"""The embedded log's folder: its format, its failures, and the processes that share it."""

import asyncio
import os
import random
import shutil
import signal
import socket
import sqlite3
import stat
from contextlib import AsyncExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import psutil
import pytest

from rowtide.errors import FormatTooNew, LogError, LogUnavailable, TopicGone
from rowtide.log import Log, Partition, Records, Topic, open_log
from rowtide.log.embedded import clock, membership, watcher
from tests.log.contract import (
    Stored,
    binary,
    commit,
    create,
    header_of,
    mutated,
    numbered,
    read_batches,
    read_stored,
    read_values,
    records,
    take,
)
from tests.log.processes import next_line, process
from tests.support import eventually

GOLDEN = Path(__file__).parent / "golden"


@pytest.fixture
def url(tmp_path: Path) -> str:
    return str(tmp_path / "log")


def raw(url: str) -> closing[sqlite3.Connection]:
    Path(url).mkdir(exist_ok=True)
    return closing(sqlite3.connect(Path(url, "log.sqlite"), isolation_level=None))


async def refusal_to_open(url: str | Path) -> str:
    with pytest.raises(LogError) as caught:
        await open_log(url, timeout=5)
    message = str(caught.value)
    assert str(url) in message
    assert "\n" not in message
    return message


async def test_a_log_in_format_1_still_opens(url: str) -> None:
    with raw(url) as connection:
        connection.executescript((GOLDEN / "embedded-format-1.sql").read_text())
    log = await open_log(url, timeout=5)
    first, second = (await create(log, "events")).partitions
    [state] = (await create(log, "state", compacted=True)).partitions

    assert await read_stored(log, first) == [
        Stored(1, None, b"one", 1000),
        Stored(2, b"", b"", 1000),
        Stored(3, b"k", None, 1000),
        Stored(5, None, b"two", 2000),
    ]
    batches = await read_batches(log, first)
    assert header_of(batches, "all") == [b"same", b"same", b"same", None]
    assert header_of(batches, "some") == [b"1", None, b"", None]
    assert await read_values(log, second) == [b"ab" * 400]
    assert await read_stored(log, state) == [
        Stored(1, b"b", b"kept", 1000),
        Stored(3, b"a", b"new", 2000),
        Stored(4, b"c", None, 2000),
    ]
    assert await log.committed("agents", [first]) == {first: 4}
    async with log.writer("agent") as writer:
        await commit(writer, records(first, b"three"))
    assert await read_values(log, first, start=6) == [b"three"]
    await log.close()


async def test_a_newer_format_is_refused(url: str, log: Log) -> None:
    await log.close()
    with raw(url) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(FormatTooNew, match="Upgrade"):
        await open_log(url, timeout=5)


async def test_a_file_in_place_of_the_folder_is_named(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    assert "a file stands where a folder is needed" in await refusal_to_open(tmp_path / "file")
    assert "a file stands where a folder is needed" in await refusal_to_open(tmp_path / "file" / "below")


async def test_a_file_that_is_no_database_is_refused(tmp_path: Path) -> None:
    (tmp_path / "log.sqlite").write_text("Dear diary,\n" * 100)
    assert "not a Rowtide log" in await refusal_to_open(tmp_path)


async def test_another_programs_database_is_refused_and_left_alone(url: str) -> None:
    with raw(url) as connection:
        connection.execute("CREATE TABLE theirs (x)")
    before = Path(url, "log.sqlite").read_bytes()
    assert "not a Rowtide log" in await refusal_to_open(url)
    assert [path.read_bytes() for path in Path(url).iterdir()] == [before]


async def test_a_read_only_folder_is_named() -> None:
    # Root may write anywhere, so the child gives that up, and then could not reach a private tmp_path.
    with TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        Path(parent, "log").mkdir(mode=0o555)
        async with process("open_without_privileges", f"{parent}/log") as child:
            assert "cannot be opened for writing" in await next_line(child)


async def test_a_full_disk_fails_one_append_and_no_more(url: str) -> None:
    async with process("outgrow_the_disk", url) as child:
        assert "full" in await next_line(child)
        assert await next_line(child) == "[b'before', b'after']"


async def test_damaged_records_are_an_error(url: str, log: Log, partition: Partition) -> None:
    await log.append([records(partition, b"ab" * 400), records(partition, b"plain")])
    with raw(url) as connection:
        connection.execute("UPDATE chunks SET value_column = substr(value_column, 1, 9 - first_offset)")
    for start in (0, 1):
        with pytest.raises(LogError, match="damaged"):
            await read_values(log, partition, start)


async def test_a_lock_held_too_long_stops_writes_but_not_reads(url: str, partition: Partition) -> None:
    impatient = await open_log(url, timeout=0.1)
    with raw(url) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(LogUnavailable, match="locked"):
            await impatient.append([records(partition, b"refused")])
        assert await read_values(impatient, partition) == []
    await impatient.append([records(partition, b"kept")])
    assert await read_values(impatient, partition) == [b"kept"]
    await impatient.close()


async def test_writes_that_share_a_commit_fail_separately(url: str, log: Log, partition: Partition) -> None:
    [compacted] = (await create(log, "state", compacted=True)).partitions
    gone = Partition(Topic("gone", "0", 1), 0)
    with raw(url) as connection:
        connection.execute("BEGIN IMMEDIATE")
        appends = asyncio.gather(
            log.append([records(partition, b"first")]),
            log.append([records(partition, b"half"), records(compacted, b"keyless")]),
            log.append([records(gone, b"stray")]),
            log.append([records(partition, b"last")]),
            return_exceptions=True,
        )
        await asyncio.sleep(0)
    assert [type(outcome) for outcome in await appends] == [int, LogError, TopicGone, int]
    assert await read_values(log, partition) == [b"first", b"last"]


async def test_one_callers_mistake_fails_no_write_that_shares_its_commit(
    url: str, log: Log, partition: Partition
) -> None:
    with raw(url) as connection:
        connection.execute("BEGIN IMMEDIATE")
        calls = asyncio.gather(
            log.append([records(partition, b"innocent")]), create(log, "vast", 2**64), return_exceptions=True
        )
        await asyncio.sleep(0)
    assert [isinstance(outcome, Exception) for outcome in await calls] == [False, True]
    assert await read_values(log, partition) == [b"innocent"]


async def test_closing_ends_waiting_readers_and_later_calls(log: Log, partition: Partition) -> None:
    async with log.reader({partition: 0}) as reader:
        waiting = asyncio.create_task(reader.read())
        await asyncio.sleep(0)
        await log.close()
        for call in (waiting, log.ends([partition]), log.append([records(partition, b"a")]), log.tidy()):
            with pytest.raises(LogError, match="closed"):
                await call


async def test_a_relative_folder_survives_a_change_of_directory(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    log = await open_log("data", timeout=5)
    monkeypatch.chdir(tmp_path.parent)
    assert await create(log, "events") == await log.find_topic("events")
    assert log.cache_folder == tmp_path / "data" / "cache"
    await log.close()


async def test_eight_processes_create_the_folder_at_once_and_all_write(url: str) -> None:
    async with AsyncExitStack() as stack:
        children = [
            await stack.enter_async_context(process("create_and_append", url, each)) for each in "abcdefgh"
        ]
        assert [await next_line(child) for child in children] == ["ready"] * 8
        await asyncio.gather(*(child.communicate(b"go\n") for child in children))
        assert [child.returncode for child in children] == [0] * 8

    log = await open_log(url, timeout=5)
    found = await read_values(log, (await create(log, "events")).partitions[0])
    for label in (each.encode() for each in "abcdefgh"):
        assert [value[2:] for value in found if value and value.startswith(label)] == numbered(50)
    await log.close()


async def test_a_killed_writer_keeps_what_it_acknowledged_and_nothing_partial(url: str, log: Log) -> None:
    first, second = (await create(log, "pairs", 2)).partitions
    async with process("append_for_ever", url) as child:
        acknowledged = [(await next_line(child)).encode() for _ in range(40)]

    numbers = (await read_values(log, first))[::2]
    assert numbers[:40] == acknowledged
    assert (await read_values(log, second))[::2] == numbers
    await log.append([records(first, b"after")])


async def test_a_writer_that_never_rests_starves_nobody(url: str, log: Log, partition: Partition) -> None:
    async with process("append_for_ever", url) as child:
        await next_line(child)
        for value in numbered(20):
            await log.append([records(partition, value)])
    assert await read_values(log, partition) == numbered(20)


async def test_another_process_wakes_a_reader_without_polling(
    url: str, log: Log, partition: Partition, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(watcher, "_POLL_SECONDS_WITH_DOORBELL", 3600)
    monkeypatch.setattr(watcher, "_POLL_SECONDS_WITHOUT", 3600)
    async with log.reader({partition: 0}) as reader, process("create_and_append", url, "a") as child:
        values, _ = await asyncio.gather(take(reader, 50), child.communicate(b"go\n"))
    assert len(values) == 50


async def test_readers_wake_where_there_are_no_named_pipes(
    url: str, log: Log, other_log: Log, partition: Partition
) -> None:
    Path(url, "listeners").touch()
    async with log.reader({partition: 0}) as reader:
        values, _ = await asyncio.gather(take(reader, 1), other_log.append([records(partition, b"a")]))
    assert values == [b"a"]


async def test_the_pipe_of_a_dead_listener_is_removed(url: str, log: Log, partition: Partition) -> None:
    abandoned = Path(url, "listeners", "abandoned")
    abandoned.parent.mkdir()
    os.mkfifo(abandoned)
    await log.append([records(partition, b"a")])
    assert not abandoned.exists()


async def test_a_suspended_member_loses_its_share_until_it_wakes(
    url: str, log: Log, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(membership, "LEASE_SECONDS", 1)
    topic = await create(log, "events", 2)
    async with log.join("workers") as member, process("be_a_member", url, "workers") as other:
        await member.subscribe([topic])
        await eventually(lambda: len(member.assigned) == 1)
        other.send_signal(signal.SIGSTOP)
        await eventually(lambda: len(member.assigned) == 2)
        other.send_signal(signal.SIGCONT)
        await eventually(lambda: len(member.assigned) == 1)


async def test_a_killed_member_is_noticed_before_its_lease_ends(url: str, log: Log) -> None:
    topic = await create(log, "events", 2)
    async with log.join("workers") as member:
        await member.subscribe([topic])
        async with process("be_a_member", url, "workers"):
            await eventually(lambda: len(member.assigned) == 1)
        await member.rejoin()
        assert len(member.assigned) == 2
        await member.subscribe([])
        assert len(list(Path(url, "members").iterdir())) == 1


async def test_heartbeats_and_idle_tidying_write_nothing(url: str, log: Log, partition: Partition) -> None:
    async with log.join("workers") as member:
        await member.subscribe([partition.topic])
        with raw(url) as connection:
            before = connection.execute("PRAGMA data_version").fetchone()
            await member.rejoin()
            await log.tidy()
            assert connection.execute("PRAGMA data_version").fetchone() == before


async def test_since_skips_nothing_when_the_clock_steps_back(
    log: Log, partition: Partition, monkeypatch: pytest.MonkeyPatch
) -> None:
    for moment in (100, 500, 200, 200, 200, 200, 600):
        monkeypatch.setattr(clock, "now", lambda moment=moment: moment)
        await log.append([records(partition, b"%d" % moment)], atomic=False)
    assert await log.starts([partition], since=300) == {partition: 1}
    assert await log.starts([partition], since=501) == {partition: 6}


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o755, 0o600), (0o775, 0o600), (0o2770, 0o660)])
async def test_a_log_in_an_open_folder_is_private_unless_that_is_a_groups(
    tmp_path: Path, folder_mode: int, file_mode: int
) -> None:
    tmp_path.chmod(folder_mode)
    log = await open_log(tmp_path, timeout=5)
    await create(log, "events")
    assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.glob("log.sqlite*")] == [file_mode] * 3
    await log.close()


@pytest.mark.parametrize("is_made_again", [False, True])
async def test_nothing_is_acknowledged_once_the_folder_is_deleted(
    url: str, log: Log, partition: Partition, is_made_again: bool
) -> None:
    shutil.rmtree(url)
    if is_made_again:
        await (await open_log(url, timeout=5)).close()
    with pytest.raises(LogError, match="deleted, moved or replaced"):
        await log.append([records(partition, b"lost")])


async def test_a_folder_on_a_network_is_for_one_machine(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    mounts = {"/": "ext4", f"{tmp_path}/home": "nfs4", f"{tmp_path}/home/scratch": "xfs"}
    listed = [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)

    async def use(machine: str, folder: str) -> None:
        monkeypatch.setattr(socket, "gethostname", lambda: machine)
        await (await open_log(tmp_path / folder, timeout=5)).close()

    for local in ("homely", "home/scratch/log"):
        await use("node1", local)
        await use("node2", local)
    await use("node1", "home/log")
    with pytest.raises(LogError, match=r"network.* node1 .*machine-node1"):
        await use("node2", "home/log")
    await use("node1", "home/log")
    (tmp_path / "home/log/machine-node1").unlink()
    await use("node2", "home/log")


async def test_any_damage_to_a_chunk_gives_sound_arrays_or_an_error(
    url: str, log: Log, partition: Partition
) -> None:
    values, chance, refused = binary(numbered(40, size=40)), random.Random(0), 0
    await log.append([Records(partition, values, binary(numbered(40)), {"all": b"same", "note": values})])
    with raw(url) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        for column in ["key_column", "header_columns", "value_column"] * 100:
            [(whole,)] = connection.execute(f"SELECT {column} FROM chunks")
            connection.execute(f"UPDATE chunks SET {column} = ?", (mutated(whole, chance),))
            try:
                [batch] = await read_batches(log, partition)
                for found in (batch.values, batch.keys(), *map(batch.header, batch.header_names())):
                    found.validate(full=True)
                    assert len(found) == 40
            except LogError as error:
                refused += "damaged" in str(error)
            connection.execute(f"UPDATE chunks SET {column} = ?", (whole,))
    assert refused > 100

"""The runner, through the public step API."""

import asyncio
import contextlib
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import rowtide
from rowtide.arrays import binary
from rowtide.engine import Engine
from rowtide.log import Partition, Records, TopicSpec
from rowtide.log.bare import BareBatch
from rowtide.settings import Settings
from rowtide_agents import pace
from rowtide_agents.intake import Intake
from rowtide_agents.runner import Task
from rowtide_agents.state import TaskState
from tests.engine.helpers import append, records_in, running
from tests.support import compact, eventually

pytestmark = pytest.mark.direct


class Counting:
    """Unlike a fold, a count shows any record that is applied twice."""

    id = name = owner_id = "counting"
    tick_seconds, rest_seconds = None, 0

    def __init__(self, source, output, changelog):
        self.id = f"counting.{source.id}"
        self.inputs, self.output, self.changelog = [source], output, changelog
        self.starts, self.steps = {}, []

    async def start(self, partition):
        return self.starts.get(partition, 0)

    def step(self, deliveries, state, moment):
        added = Counter(word for each in deliveries for word in each.batch.values.to_pylist())
        self.steps.append((added.total(), moment))
        keys = binary(list(added))
        before = state.get(keys).to_pylist()
        totals = binary(
            [b"%d" % (int(old or 0) + new) for old, new in zip(before, added.values(), strict=True)]
        )
        state.put(keys, totals)
        yield Records(Partition(self.output, 0), totals, keys)


async def new_counting(engine, inputs=1, tasks=1, compacted=True):
    specs = [TopicSpec("words", inputs), TopicSpec("totals", 1), TopicSpec("state", tasks, compacted)]
    return Counting(*await engine.log.create_topics(specs))


@pytest.fixture
async def counting(engine):
    return await new_counting(engine)


@pytest.fixture
def saving_at_every_commit(monkeypatch):
    monkeypatch.setattr("rowtide_agents.state._SAVE_EVERY_SECONDS", 0)


@pytest.fixture
async def other(url, tmp_path):
    """A worker on another machine."""
    opened = await Engine.open(Settings.load(url=url, cache_dir=tmp_path / "third-cache"))
    yield opened
    await opened.close()


async def count_one_more(engine, agent, total):
    """Give the running task a word, and wait for its count."""
    await append(engine, agent.inputs[0], 0, [b"word"])
    return await totals(engine, agent, total)


async def totals(engine, agent, count):
    async def written():
        found = [int(content) for _, _, content in await records_in(engine, agent.output)]
        return found if found and found[-1] >= count else None

    return await eventually(written)


@contextlib.asynccontextmanager
async def started(engine, agent, number=0):
    """A task that has made its first commit."""
    commits = []
    async with running(Task(engine, agent, number, on_commit=commits.append).run()) as task:
        await eventually(lambda: commits or (task.done() and task.result()))
        yield task


def interrupt(patch, engine, at):
    """Have the engine's tasks await `at(stage)` at each stage of a commit."""
    open_writer = engine.log.writer

    class Interrupted:
        def __init__(self, writer):
            self._writer = writer

        @contextlib.asynccontextmanager
        async def transaction(self):
            await at("stepped")
            async with self._writer.transaction() as self._transaction:
                yield self
            await at("committed")

        async def append(self, writes):
            await self._transaction.append(writes)
            await at("appended")

        async def advance(self, group, positions):
            await self._transaction.advance(group, positions)
            await at("advanced")

    @contextlib.asynccontextmanager
    async def writer(name):
        async with open_writer(name) as real:
            yield Interrupted(real)

    patch.setattr(engine.log, "writer", writer)


@pytest.mark.usefixtures("saving_at_every_commit")
async def test_a_task_that_dies_at_each_stage_of_a_commit_moves_away_and_back(
    engine, other, counting, monkeypatch
):
    fatal, total = [], 0

    async def die(stage):
        if stage in fatal:
            raise ZeroDivisionError(fatal.pop())

    def fail_to_sync(path):
        if "saving" in fatal:
            raise ZeroDivisionError(fatal.pop())

    interrupt(monkeypatch, engine, die)
    monkeypatch.setattr("rowtide.state.manifest.sync", fail_to_sync)
    for stage in ("stepped", "appended", "advanced", "committed", "saving", None):
        async with started(engine, counting) as task:
            total += 1
            assert await count_one_more(engine, counting, total) == list(range(1, total + 1))
            if not stage:
                break
            fatal.append(stage)
            await append(engine, counting.inputs[0], 0, [b"word"])
            with pytest.raises(ZeroDivisionError):
                await task
        total += 1
        async with started(other, counting):
            await totals(engine, counting, total)


@pytest.mark.usefixtures("saving_at_every_commit")
@pytest.mark.parametrize(("stage", "shared_disk"), [("stepped", True), ("advanced", False)])
async def test_an_owner_that_wakes_from_a_pause_is_fenced(
    engine, other, counting, monkeypatch, stage, shared_disk
):
    awake, asleep = asyncio.Event(), asyncio.Event()

    async def pause(reached):
        if reached == stage and not awake.is_set():
            asleep.set()
            await awake.wait()

    awake.set()
    interrupt(monkeypatch, engine, pause)
    other.cache = engine.cache if shared_disk else other.cache
    async with started(engine, counting) as zombie:
        await count_one_more(engine, counting, 1)
        awake.clear()
        await append(engine, counting.inputs[0], 0, [b"word"])
        await asleep.wait()
        async with started(other, counting):
            await totals(engine, counting, 2)
            awake.set()
            with pytest.raises(rowtide.Fenced):
                await zombie
            await count_one_more(engine, counting, 3)
    async with started(engine, counting):
        await count_one_more(engine, counting, 4)
    shutil.rmtree(engine.settings.cache_dir)
    async with started(engine, counting):
        assert await count_one_more(engine, counting, 5) == [1, 2, 3, 4, 5]


async def test_state_is_restored_past_a_marker_an_aborted_batch_and_a_gap(engine, counting, url):
    async def abort():
        async with engine.log.writer("aborting") as writer:
            with contextlib.suppress(ZeroDivisionError):
                async with writer.transaction() as transaction:
                    wrong = Records(counting.changelog.partitions[0], binary([b"99"]), binary([b"s:word"]))
                    await transaction.append([wrong])
                    raise ZeroDivisionError

    endings = [lambda: asyncio.sleep(0), lambda: asyncio.sleep(0), abort, lambda: compact(url, "state")]
    for total, ending in enumerate(endings, 1):
        await ending()
        shutil.rmtree(engine.settings.cache_dir, ignore_errors=True)
        async with started(engine, counting):
            assert await count_one_more(engine, counting, total) == list(range(1, total + 1))


async def test_a_changelog_that_has_lost_its_start_is_a_named_error(engine):
    counting = await new_counting(engine, compacted=False)
    async with started(engine, counting):
        await count_one_more(engine, counting, 1)
    await engine.log.trim({counting.changelog.partitions[0]: 1})
    with pytest.raises(rowtide.PositionLost, match="state"):
        await asyncio.wait_for(Task(engine, counting, 0).run(), 30)


async def test_a_saved_copy_is_used_unless_it_is_damaged_or_old(engine, counting, monkeypatch):
    replays, replay = [], TaskState.replay
    monkeypatch.setattr(TaskState, "replay", lambda *given: replays.append(given[1]) or replay(*given))
    await append(engine, counting.inputs[0], 0, [b"skipped"])
    counting.starts = await engine.log.ends(counting.inputs[0].partitions)

    async def changes_replayed():
        replays.clear()
        async with started(engine, counting):
            return sum(len(changes.keys) for changes in replays)

    async with started(engine, counting):
        await count_one_more(engine, counting, 1)
    assert [await changes_replayed(), await changes_replayed()] == [1, 0]
    [page] = engine.settings.cache_dir.rglob("*.arrow")
    page.write_bytes(page.read_bytes()[:20])
    assert [await changes_replayed(), await changes_replayed()] == [1, 0]
    monkeypatch.setattr("rowtide_agents.state._TRUSTED_SECONDS", 0)
    assert await changes_replayed() == 1
    assert [key for _, key, _ in await records_in(engine, counting.output)] == [b"word"]


async def test_a_task_owns_its_share_of_any_number_of_partitions(engine):
    counting = await new_counting(engine, inputs=5, tasks=2)
    for rounds in (1, 2):
        for number in range(5):
            await append(engine, counting.inputs[0], number, [b"word"] * 10**number)
        async with started(engine, counting, 1):
            assert (await totals(engine, counting, 1010 * rounds))[-1] == 1010 * rounds


async def test_steps_shrink_after_a_failure_and_grow_under_a_backlog(engine, counting, monkeypatch):
    monkeypatch.setattr(pace, "_WORK_SECONDS", 1000)
    words = [b"%d" % number for number in range(1000)]
    await append(engine, counting.inputs[0], 0, words, words, echo=binary(words))
    task, step, offsets = Task(engine, counting, 0), counting.step, []

    def checked_step(deliveries, state, moment):
        for batch, arrivals, _ in deliveries:
            assert batch.values == batch.keys() == batch.header("rowtide.echo")
            assert len(arrivals) == len(batch.values)
            offsets.extend(batch.offsets())
        return step(deliveries, state, moment)

    counting.step = lambda *_: 1 / 0
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            await task.run()
    counting.step = checked_step
    async with running(task.run()):

        async def all_counted():
            return len(await records_in(engine, counting.output)) == 1000

        await eventually(all_counted)
    assert [size for size, _ in counting.steps] == [62, 248, 690]
    assert offsets == list(range(1000))


def test_slow_steps_shrink_but_a_slow_log_does_not_starve_a_task(monkeypatch):
    def settled(overhead, seconds_each):
        clock, paced = [0.0], pace.Pace()
        monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock[0]))
        for _ in range(40):
            paced.begin()
            paced.took(records := paced.room)
            clock[0] += records * seconds_each
            paced.computed()
            clock[0] += overhead
            paced.end()
        return paced.records

    assert 500_000 < settled(0.02, 1e-6) < 1_000_000
    assert 500 < settled(0.02, 1e-3) < 1000
    assert settled(1.2, 1e-6) > 100_000
    assert settled(4, 1e-6) > 50
    assert settled(0.02, 1) <= 2


def test_records_that_turn_out_slow_end_a_commit_early(monkeypatch):
    clock, paced = [0.0], pace.Pace()
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    paced.begin()
    clock[0] += 60
    assert paced.room
    paced.took(1)
    assert not paced.room


async def test_steps_that_give_nothing_but_change_much_state_do_not_share_a_commit(
    engine, counting, monkeypatch
):
    monkeypatch.setattr("rowtide_agents.steps._FULL_BYTES", 1)
    monkeypatch.setattr("rowtide_agents.runner._MOST_CHANGED_BYTES", 2**20)
    for letter in b"abcdefghijklmnopqrstuvwx":
        await append(engine, counting.inputs[0], 0, [bytes([letter]) * 500_000])
    kept, kept_at_commits = [], []

    def keep(deliveries, state, moment):
        for batch, *_ in deliveries:
            state.put(binary([b"%d" % offset for offset in batch.offsets()]), batch.values)
            kept.extend(batch.offsets())
        return []

    counting.step = keep
    task = Task(engine, counting, 0, on_commit=lambda _: kept_at_commits.append(len(kept)))
    async with running(task.run()):
        await eventually(lambda: 24 in kept_at_commits)
    assert kept_at_commits[0] < 24


async def test_a_trickle_from_one_broker_does_not_rest_a_task_with_a_backlog_on_another(engine):
    counting = await new_counting(engine, inputs=2)
    counting.rest_seconds, (busy, quiet) = 3600, counting.inputs[0].partitions
    reads = [(busy, 1000), (quiet, 1), (busy, 1000)]

    async def read(timeout):
        if not reads:
            return []
        partition, count = reads.pop(0)
        return [BareBatch(partition, count, values=binary([b""] * count), append_times=np.ones(count, int))]

    intake = Intake(engine, SimpleNamespace(positions={busy: 0, quiet: 0}, read=read), counting, 0)
    while reads:
        await asyncio.wait_for(intake.wait(0), 30)
        while await intake.take(10_000):
            pass
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(intake.wait(0), 0.01)


async def test_ticks_commit_nothing_and_never_take_a_backlog_for_quiet(engine, counting, monkeypatch):
    monkeypatch.setattr(pace, "_FIRST_RECORDS", 1)
    monkeypatch.setattr(engine.clock, "now", lambda: asyncio.sleep(0, 12345))
    counting.tick_seconds = 0.001
    await append(engine, counting.inputs[0], 0, [b"word"] * 30)
    async with started(engine, counting):
        await eventually(lambda: counting.steps[-1][0] == 0)
        committed, steps = await engine.log.ends(counting.changelog.partitions), len(counting.steps)
        await eventually(lambda: len(counting.steps) > steps + 3)
        assert await engine.log.ends(counting.changelog.partitions) == committed
    assert counting.steps[0] == (1, (0, 12345, frozenset()))
    assert counting.steps[-1] == (0, (0, 12345, frozenset(counting.inputs[0].partitions)))
    first_drained = [bool(moment.drained) for _, moment in counting.steps].index(True)
    assert sum(size for size, _ in counting.steps[: first_drained + 1]) == 30

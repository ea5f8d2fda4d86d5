import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pyarrow as pa
import pytest

import rowtide
from rowtide.publishing import leases, publication, receipts
from rowtide.publishing.committer import Committer
from tests.engine.helpers import JOBS, job, records_in, tuples


async def published(db):
    return [key for (key,) in tuples(await db.history("SELECT job_id FROM jobs ORDER BY 1"))]


async def test_only_a_higher_sequence_publishes_again(jobs, url, tmp_path):
    for number, sequence in enumerate([None, 0, 5, 5, 4, 6]):
        async with rowtide.aio.connect(url, cache_dir=tmp_path / str(number % 2)) as db:
            result = await db.publish("jobs", job(sequence or 0), idempotency_key="é /%41", sequence=sequence)
            assert (result, result.repeated) == ((1, 0), number in (1, 3, 4))
    assert await published(jobs) == [0, 5, 6]
    await jobs.execute(f"DROP TABLE jobs; {JOBS}")
    await jobs.publish("jobs", job(9), idempotency_key="é /%41")
    assert await published(jobs) == [9]


async def test_a_repeat_must_give_the_same_rows_whatever_its_defaults_and_batches(jobs):
    await jobs.execute("CREATE TABLE t (n INT, s TEXT, id UUID DEFAULT uuid())")
    rows, other = (
        [{"n": -12, "s": None}, {"n": None, "s": "a"}],
        [{"n": -13, "s": None}, {"n": None, "s": "a"}],
    )
    table = pa.Table.from_pylist(rows)
    for key, first, again, different in [
        ("dicts", rows, iter(rows), other),
        ("arrow", table, [table[:1], table[1:]], pa.Table.from_pylist(other)),
    ]:
        assert (await jobs.publish("t", first, idempotency_key=key)).repeated == 0
        assert (await jobs.publish("t", again, idempotency_key=key)).repeated == 2
        with pytest.raises(rowtide.AlreadyExists):
            await jobs.publish("t", different, idempotency_key=key)


async def test_attempts_that_race_through_several_servers_publish_once(jobs, url, tmp_path):
    async with AsyncExitStack() as stack:
        rivals = [
            await stack.enter_async_context(rowtide.aio.connect(url, cache_dir=tmp_path / name))
            for name in "abc"
        ]
        for start in range(0, 30, 10):
            await asyncio.gather(
                *(
                    db.publish("jobs", job(n), idempotency_key=f"k{n}")
                    for n in range(start, start + 10)
                    for db in rivals
                )
            )
    assert await published(jobs) == list(range(30))


@pytest.mark.direct
@pytest.mark.parametrize("paused", ["before its transaction", "before its commit"])
async def test_a_server_that_wakes_after_another_took_over_adds_nothing(
    jobs, url, tmp_path, monkeypatch, paused
):
    await jobs.publish("jobs", job(0), idempotency_key="warm")
    writer, reached, woken = jobs._inner.host.committer._writer, asyncio.Event(), asyncio.Event()
    transaction = writer.transaction

    async def pause(moment):
        if moment == paused:
            reached.set()
            await woken.wait()

    @asynccontextmanager
    async def pausing():
        await pause("before its transaction")
        async with transaction() as opened:
            yield opened
            await pause("before its commit")

    monkeypatch.setattr(writer, "transaction", pausing)
    first = asyncio.create_task(jobs.publish("jobs", job(1), idempotency_key="k"))
    await reached.wait()
    async with rowtide.aio.connect(url, cache_dir=tmp_path / "other") as other:
        await other.publish("jobs", job(1), idempotency_key="k")
    woken.set()
    assert await first == (1, 0)
    assert await published(jobs) == [0, 1]


@pytest.mark.direct
async def test_a_key_that_moves_between_servers_publishes_each_sequence_once(jobs, url, tmp_path):
    async def repeated(db, sequence):
        return (await db.publish("jobs", job(sequence), idempotency_key="k", sequence=sequence)).repeated

    async with rowtide.aio.connect(url, cache_dir=tmp_path / "other") as other:
        turns = [(jobs, 1), (jobs, 2), (jobs, 2), (other, 2), (other, 3), (jobs, 3), (jobs, 4), (other, 4)]
        assert [await repeated(*turn) for turn in turns] == [0, 0, 1, 1, 0, 1, 0, 1]
    assert await published(jobs) == [1, 2, 3, 4]


async def test_slow_servers_that_swap_keys_do_not_keep_fencing_each_other(tmp_path, monkeypatch):
    async def claim_in_step(committer, *arguments):
        """Each fences the other before either commits, as happens when the log is slow."""
        attempts.append(committer)
        claimed = await claim(committer, *arguments)
        await both.wait()
        return claimed

    def publish(db, key, sequence):
        return db.publish("jobs", job(sequence), idempotency_key=key, sequence=sequence)

    claim, attempts, both = Committer._claim, [], asyncio.Barrier(2)
    async with rowtide.aio.connect(tmp_path) as one, rowtide.aio.connect(tmp_path) as other:
        await one.execute(JOBS)
        await publish(one, "a", 1)
        await publish(other, "b", 2)
        monkeypatch.setattr(Committer, "_claim", claim_in_step)
        await asyncio.wait_for(asyncio.gather(publish(one, "b", 3), publish(other, "a", 4)), 20)
        assert (await published(one), len(attempts)) == ([1, 2, 3, 4], 4)


@pytest.mark.direct
async def test_a_key_in_steady_use_is_claimed_once_and_let_go_later(jobs, engine, monkeypatch):
    async def claims():
        notes = await records_in(engine, await engine.log.find_topic("_rowtide.receipts"))
        return [content is not None for _, key, content in notes if b"/claim/" in key]

    for sequence in (1, 2, 3):
        await jobs.publish("jobs", job(sequence), idempotency_key="k", sequence=sequence)
    assert await claims() == [True]
    monkeypatch.setattr(leases, "_SECONDS", 0)
    await jobs.publish("jobs", job(4), idempotency_key="another")
    assert await claims() == [True, True, False, False]


async def test_a_publish_in_chunks_is_finished_by_its_repeat(local, monkeypatch):
    monkeypatch.setattr(publication, "ATOMIC_BYTES", 1000)
    await local.execute(JOBS)
    rows, chunks = [job(n) for n in range(1000, 1300)], publication.Publication._chunks
    with monkeypatch.context() as patch:
        patch.setattr(publication.Publication, "_chunks", lambda self: _first_two(chunks(self)))
        with pytest.raises(rowtide.PublishIncomplete):
            await local.publish("jobs", rows, idempotency_key="k")
    await local.publish("jobs", rows, idempotency_key="k")
    assert await published(local) == list(range(1000, 1300))


def _first_two(chunks):
    yield next(chunks)
    yield next(chunks)
    raise rowtide.LogUnavailable("The log went away.")


@pytest.mark.direct
async def test_old_receipts_are_removed(jobs, engine, monkeypatch):
    await jobs.publish("jobs", job(1), idempotency_key="old")
    monkeypatch.setattr(receipts, "KEPT_MILLISECONDS", 0)
    await jobs.publish("jobs", job(2), idempotency_key="new")
    notes = {
        key: content
        for _, key, content in await records_in(engine, await engine.log.find_topic("_rowtide.receipts"))
    }
    assert len(list(filter(None, notes.values()))) == 1


async def test_a_dropped_table_fails_no_other_publish(local):
    await local.execute(f"{JOBS}; CREATE TABLE doomed (n INT)")

    async def publish(table, rows, key):
        return await local.publish(table, rows, idempotency_key=key)

    outcomes = await asyncio.gather(
        *(publish("jobs", job(n), f"j{n}") for n in range(20)),
        *(publish("doomed", {"n": n}, f"d{n}") for n in range(20)),
        local.execute("DROP TABLE doomed"),
        return_exceptions=True,
    )
    assert outcomes[:20] == [(1, 0)] * 20
    assert await published(local) == list(range(20))


@pytest.mark.parametrize(
    "options", [{"sequence": 1}, {"idempotency_key": ""}, {"idempotency_key": "k", "sequence": -1}]
)
async def test_a_key_that_cannot_be_used_is_refused(local, options):
    with pytest.raises(rowtide.InputError):
        await local.publish("jobs", [], **options)

"""Files go from an upload to their deletion, on both logs, with real stores and a worker that is killed."""

import random
import zlib
from hashlib import md5

import rowtide
from rowtide_agents.data import DataManager
from rowtide_agents.data.paths import physical_path
from tests.data.hosted import assert_published, sql, until, work_until_idle, working

KINDS = {"S3_ONE": "s3", "S3_TWO": "s3", "DAV_ONE": "webdav", "DAV_TWO": "webdav"}
LARGE = 3 * 2**20


def test_files_are_replicated_through_a_kill_and_healed_and_reaped(url, tmp_path, places):
    chance, stores = random.Random(1), {name: places(kind) for name, kind in KINDS.items()}
    contents = {
        f"raw.{number}": chance.randbytes(size) for number, size in enumerate([LARGE, 0, 1, 70_000, LARGE])
    }
    (tmp_path / "in").mkdir()
    for name, content in contents.items():
        (tmp_path / "in" / name).write_bytes(content)
    stored = {physical_path(f"run13:{name}"): content for name, content in contents.items()}

    def holders():
        return {name: files for name, store in stores.items() if (files := store.files())}

    with rowtide.connect(url) as db:
        data, origin = DataManager(db), places("folder")
        data.add_rse("ORIGIN", origin.url)
        for name, store in stores.items():
            data.add_rse(
                name, store.url, options=store.options, attributes={"tier": 1, "greedyDeletion": True}
            )
            store.gate.stall(after=LARGE // 2)
        data.add_scope("run13")
        data.add_subscription("raw", filter={"stream": "physics"}, rules=[{"copies": 2, "rses": "tier=1"}])
        data.add_dataset("run13:raw", metadata={"stream": "physics"})
        data.upload(tmp_path / "in", rse="ORIGIN", scope="run13", dataset="raw")

        with working(url) as worker:
            until(lambda: sum(store.gate.stalled for store in stores.values()) == 2)
            worker.kill()
        [rule] = data.list_rules()
        assert (rule.did, rule.subscription, rule.state) == ("run13:raw", "raw", "REPLICATING")
        assert [each for each in data.list_transfers(running=True) if each.bytes == LARGE]
        for store in stores.values():
            store.gate.resume()

        with working(url):
            until(lambda: data.get_rule(rule.id).state == "OK")
            chosen = sorted({lock.rse for lock in data.list_locks(rule.id)})
            assert len(chosen) == 2
            until(lambda: holders() == dict.fromkeys(chosen, stored))
            until(lambda: not any(store.drafts() for store in stores.values()))
            assert sql(db, "SELECT name, adler32, md5 FROM data.files ORDER BY name") == [
                (name, f"{zlib.adler32(content):08x}", md5(content).hexdigest())
                for name, content in contents.items()
            ]

            damaged, path = stores[chosen[0]], physical_path("run13:raw.3")
            (damaged.folder / path).write_bytes(stored[path][:-1] + bytes([stored[path][-1] ^ 1]))
            damaged.settle()
            [finding] = data.check(chosen[0]).findings
            assert (finding.did, finding.problem, finding.outcome) == ("run13:raw.3", "corrupt", "healing")
            until(lambda: data.get_rule(rule.id).state == "OK")
            assert holders() == dict.fromkeys(chosen, stored)

            data.update_rule(rule.id, lifetime="200 ms")
            until(lambda: {replica.rse for replica in data.list_replicas("run13:raw")} == {"ORIGIN"})
            assert (holders(), origin.files(), list(data.list_rules())) == ({}, stored, [])
            work_until_idle(url)
            assert_published(db)
            done = (
                "SELECT type, count(*) FROM data.events WHERE type LIKE '%done' GROUP BY type ORDER BY type"
            )
            assert sql(db, done) == [("deletion-done", 10), ("transfer-done", 11)]

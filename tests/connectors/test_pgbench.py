"""pgbench's tables are copied exactly to three kinds of database, whatever is killed meanwhile."""

import asyncio
import math
import sqlite3
import subprocess
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import pytest

from tests.cli.commands import Rowtide
from tests.connectors.helpers import on_both_logs
from tests.connectors.servers import Postgres, program
from tests.engine.helpers import table_of, value
from tests.support import eventually

TABLES = {
    "pgbench_accounts": "aid, bid, abalance",
    "pgbench_branches": "bid, bbalance",
    "pgbench_tellers": "tid, bid, tbalance",
    "pgbench_history": "tid, bid, aid, delta",
}
ACCOUNTS = 10_000
FEWER_AND_WIDER = f"""DELETE FROM pgbench_accounts WHERE aid > {ACCOUNTS};
    ALTER TABLE pgbench_accounts ALTER filler TYPE char(1000)"""
"""Its snapshot still takes several of the log's transactions."""
MOST_OF_THE_SNAPSHOT_BYTES = 9_000_000


class Valve:
    """Passes connections on to a server, and holds its answers up once it has given so many bytes."""

    def __init__(self, server_port, allowance):
        self._server_port, self.allowance = server_port, allowance

    @asynccontextmanager
    async def listening(self):
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0) as server:
            yield server.sockets[0].getsockname()[1]

    async def _serve(self, asks, answers):
        with closing(answers), suppress(OSError):
            told, tell = await asyncio.open_connection("127.0.0.1", self._server_port)
            await asyncio.gather(self._pass(asks, tell), self._pass(told, answers, counting=True))

    async def _pass(self, reader, writer, counting=False):
        with closing(writer), suppress(OSError):
            while content := await reader.read(2**16):
                self.allowance -= counting * len(content)
                await eventually(lambda: self.allowance > 0, timeout=math.inf)
                writer.write(content)
                await writer.drain()


class Programs(ExitStack):
    def __init__(self, url, source_url):
        super().__init__()
        self._rowtide, self._source_url = Rowtide(url), source_url

    def worker(self):
        return self._own(self._rowtide.start("worker", stdin=subprocess.DEVNULL, stdout=None, stderr=None))

    def pgbench(self, *arguments):
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        return self._own(subprocess.Popen([program("pgbench"), *arguments, self._source_url], **quiet))

    def load(self, folder):
        shown = subprocess.run(
            [program("pgbench"), "--show-script=tpcb-like"], check=True, capture_output=True, text=True
        )
        (script := folder / "load.sql").write_text(shown.stderr.replace("100000 *", f"{ACCOUNTS} *"))
        return self.pgbench("--client=2", "--rate=100", "--time=600", f"--file={script}")

    def _own(self, process):
        self.callback(process.wait)
        self.callback(process.kill)
        return process


@on_both_logs
@pytest.mark.timeout(600)
async def test_copies_equal_the_source_after_kills_and_restarts(
    db, engine, url, start_server, postgres, mariadb, tmp_path, monkeypatch
):
    origin, file = start_server(Postgres), tmp_path / "copy.db"
    in_postgres, in_mariadb = postgres.new_database(), mariadb.new_database()

    def in_sqlite(sql):
        with closing(sqlite3.connect(file, timeout=60)) as connection:
            return connection.execute(sql).fetchall()

    copies = {
        "postgres": (postgres.url(in_postgres), lambda sql: postgres.execute(sql, database=in_postgres)),
        "mysql": (mariadb.url(in_mariadb), lambda sql: mariadb.execute(sql, database=in_mariadb)),
        "sqlite": (f"sqlite:///{file}", in_sqlite),
    }

    async def everywhere(sql):
        return [await asyncio.to_thread(ask, sql) for _, ask in copies.values()]

    async def have_followed():
        """Each copy gets past where the source is now, and shows no half of its snapshot."""
        [(now,)] = origin.execute("SELECT coalesce(max(mtime), 'epoch') FROM pgbench_history")

        async def are_past_it():
            counts = {count for [(count,)] in await everywhere("SELECT count(*) FROM pgbench_accounts")}
            assert counts <= {0, ACCOUNTS}
            newest = await everywhere("SELECT max(mtime) FROM pgbench_history")
            return counts == {ACCOUNTS} and all(
                str(at or "").replace("T", " ") > str(now) for [(at,)] in newest
            )

        await eventually(are_past_it, timeout=200, every=0.5)

    async def are_equal():
        for table, columns in reversed(TABLES.items()):
            sql = f"SELECT {columns} FROM {table} ORDER BY {columns}"
            if await everywhere(sql) != [origin.execute(sql)] * len(copies):
                return False
        return True

    valve = Valve(origin.port, MOST_OF_THE_SNAPSHOT_BYTES)
    async with valve.listening() as port:
        with Programs(url, origin.url()) as programs:
            assert programs.pgbench("--initialize").wait() == 0
            origin.execute(FEWER_AND_WIDER)
            monkeypatch.setenv("BANK_URL", origin.url().replace(f":{origin.port}/", f":{port}/"))
            await db.execute("CREATE SOURCE bank WITH (connector = 'postgres', url = 'env:BANK_URL')")
            for kind, (address, _) in copies.items():
                monkeypatch.setenv(f"{kind}_url", address)
                for table in TABLES:
                    options = f"connector = '{kind}', url = 'env:{kind}_url'"
                    await db.execute(f"CREATE SINK {table}_{kind} WITH ({options}) AS FROM {table}")
            load, worker = programs.load(tmp_path), programs.worker()
            accounts = (await table_of(engine, "pgbench_accounts")).tuples.partitions

            async def has_begun_the_snapshot():
                return any((await engine.log.ends(accounts)).values())

            await eventually(has_begun_the_snapshot, timeout=100)
            worker.kill()
            assert 0 < await value(db.history("SELECT count(*) FROM pgbench_accounts")) < ACCOUNTS
            valve.allowance, worker = math.inf, programs.worker()
            await have_followed()

            for server in (origin, postgres, mariadb):
                await asyncio.to_thread(server.stop, crash=True)
                await asyncio.to_thread(server.start)
            load.wait()
            # Starting again, pgbench truncates its history.
            load = programs.load(tmp_path)
            await have_followed()
            worker.kill()
            programs.worker()
            await have_followed()
            load.kill()
            await eventually(are_equal, timeout=200, every=0.5)
            await db.execute("DROP SOURCE bank")
    assert origin.execute("SELECT count(*) > 0 FROM pgbench_history") == [(True,)]
    assert not origin.execute("SELECT 1 FROM pg_replication_slots UNION SELECT 1 FROM pg_publication")
    assert not [entry for table in TABLES for entry in await db.latest(f"FROM suspense({table})")]
    origin.stop()

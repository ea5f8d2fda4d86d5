"""Everything that runs: the log, a database, workers, servers, publishers and subscribers."""

import os
import re
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from random import Random
from unittest import mock

import rowtide.aio
from deploy.kafka.broker import HOST
from rowtide_schemas import builtin
from tests.chaos.checker import Unordered
from tests.chaos.cluster import running_cluster
from tests.chaos.processes import Journal, Process
from tests.chaos.traffic import Publisher, Subscriber
from tests.chaos.workload import DEFINITIONS, SINKS, STATES, STREAMS
from tests.connectors.servers import PASSWORD, Postgres
from tests.forking import COMMAND
from tests.proxies import Proxy

_CLIENT = "from tests.chaos.clients import main; main()"
_UNTRANSACTED = "from tests.chaos.untransacted import main; main()"
_PAIR = (1, 2)


class Site:
    """Every Rowtide process has its default settings, and a cache of its own, as if on its own machine."""

    def __init__(self, folder, journal, cluster, database, balancer, database_proxy):
        self.journal = journal
        self.cluster = cluster
        self.balancer = balancer
        """Shares clients' connections between the servers."""
        self.database_proxy = database_proxy
        self.log_url = cluster.url if cluster else str(folder / "log")
        self.processes, self.workers, self.servers = [], [], []
        self.publishers, self.subscribers = [], []
        self._folder = folder
        self._database = database

    async def define(self):
        sink_url = f"postgresql://postgres:{PASSWORD}@{HOST}:{self.database_proxy.port}/postgres"
        self._environment = {name: value for name, value in os.environ.items() if "ROWTIDE_" not in name}
        self._environment |= {"SINK_URL": sink_url}
        with mock.patch.dict(os.environ, SINK_URL=sink_url):
            await self.db.execute(DEFINITIONS)
        # Servers would make these with four partitions, whose tasks would only burden the machine.
        for statement in builtin.STATEMENTS:
            await self.db.execute(statement + " WITH (partitions = 1)" * ("TABLE" in statement))
        [created] = await self.db.execute("CREATE USER chaos WITH (admin = true); CREATE TOKEN FOR chaos")
        self._token = created["token"]

    def populate(self, seed, transactions):
        for number in _PAIR:
            worker = self._process(f"worker-{number}", COMMAND if transactions else _UNTRANSACTED)
            worker.arguments = lambda: ["--url", self.log_url, "worker"]
            self.workers.append(worker)
        for number in _PAIR:
            server = self._process(f"server-{number}", COMMAND)
            server.arguments = lambda: ["--url", self.log_url, "serve", "--port", 0, "--no-worker"]
            server.on_message = partial(self._find_port, len(self.servers))
            server.on_death = partial(self.balancer.targets.__setitem__, len(self.servers), None)
            self.servers.append(server)
        for way, url in (("direct", self.log_url), ("served", f"http://{HOST}:{self.balancer.port}")):
            served = way == "served"
            client = partial(self._process, code=_CLIENT, **{"ROWTIDE_TOKEN": self._token} if served else {})
            self.publishers += [
                Publisher(client(f"{way}-publisher"), url, Random(seed), atomic=True, keyed=served),
                Publisher(client(f"{way}-producer"), url, Random(seed), atomic=False),
            ]
            self.subscribers.append(Subscriber(client(f"{way}-subscriber"), url))

    def connect(self, cache):
        return rowtide.aio.connect(self.log_url, cache_dir=self._folder / "caches" / cache)

    @property
    def publishes(self):
        return [each for publisher in self.publishers for each in publisher.publishes]

    async def tasks_of(self, worker):
        workers = await self.db.execute("SHOW WORKERS")
        return sum(row["tasks"] for row in workers if f"-{worker.pid}-" in row["worker"])

    def observe(self):
        """What the subscribers and the sinks have now."""
        sunk = {query: Unordered(self._select(sql)) for query, sql in SINKS.items()}
        return {each.process.name: each.seen for each in self.subscribers} | {"PostgreSQL": sunk}

    async def query_afresh(self):
        """What a newcomer, with no cache, is told."""
        async with self.connect("newcomer") as db:
            results = {query: await db.latest(sql) for query, sql in (STREAMS | STATES).items()}
        return {query: Unordered(tuple(row.values()) for row in rows) for query, rows in results.items()}

    def _select(self, sql):
        [(exists,)] = self._database.run("SELECT to_regclass(%s)", [sql.split()[-1]])
        return self._database.run(sql) if exists else []

    def _process(self, name, code, **environment):
        cache = self._folder / "caches" / name
        self.processes.append(Process(name, self.journal, code, self._environment | environment, cache))
        return self.processes[-1]

    def _find_port(self, index, message):
        if found := re.search(r"Serving on \S+:(\d+)\.", message):
            self.balancer.targets[index] = int(found[1])


@asynccontextmanager
async def running_site(folder, plan):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.callback((journal := Journal(folder / "journal.txt")).close)
        stack.callback((database := Postgres()).remove)
        database.start()
        cluster = None
        if plan.log == "kafka":
            cluster = await enter(running_cluster(folder, plan.brokers, plan.broker_settings))
        balancer, database_proxy = (
            await enter(Proxy([None for _ in _PAIR])),
            await enter(Proxy([database.port])),
        )
        site = Site(folder, journal, cluster, database, balancer, database_proxy)
        site.db = await enter(site.connect("supervisor"))
        await site.define()
        site.populate(plan.seed, plan.transactions)
        for process in site.processes:
            stack.push_async_callback(process.end)
            process.start()
        yield site

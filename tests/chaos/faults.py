"""The faults. Each picks its victim, starts traffic, strikes, and ends on leaving its block.

It gives a function that says how it has bitten, or nothing while it has not.
"""

import re
import shutil
import signal
from contextlib import asynccontextmanager
from functools import partial

import psutil

from rowtide.log.kafka.codes import Code
from tests.chaos.checker import Violation
from tests.proxies import END_TRANSACTION, PRODUCE, kind_of
from tests.support import eventually

_RETURN_SECONDS = 60
_DELAYS = (0.02, 0.1, 0.5, 2.0)
_DISK_ERROR = re.compile("may be full|disk is full|too large|disk I/O error", re.IGNORECASE)


class Broken(Exception):
    """A fault has seen a violation for itself."""


async def _tasks_of(site, worker):
    return await eventually(partial(site.tasks_of, worker), _RETURN_SECONDS, every=0.2)


async def _a_worker(site, random):
    worker = random.choice(site.workers)
    return worker, f"{worker.name}, with {await _tasks_of(site, worker)} tasks"


async def _a_server(site, random):
    await eventually(lambda: all(site.balancer.targets), _RETURN_SECONDS)
    ports = zip(site.servers, site.balancer.targets, strict=True)
    server = random.choice([server for server, port in ports if port in site.balancer.targets_in_use])
    return server, f"{server.name}, with clients"


async def _a_client(site, random):
    client = random.choice([*site.publishers, *site.subscribers])
    if client in site.publishers:
        client.publish()
    return client.process, client.process.name


async def _a_broker(site, random):
    broker = random.choice(site.cluster.brokers)
    led = await eventually(partial(site.cluster.partitions_led, broker), _RETURN_SECONDS, every=0.5)
    return broker, f"{broker.folder.name}, leading {led} partitions"


@asynccontextmanager
async def kill(pick, site, random, start_traffic):
    victim, described = await pick(site, random)
    await start_traffic()
    status = await victim.end()
    yield lambda: status == -signal.SIGKILL and described
    victim.start()


@asynccontextmanager
async def kill_broker(site, random, start_traffic):
    broker, described = await _a_broker(site, random)
    process = broker.process
    await start_traffic()
    broker.kill()
    yield lambda: process.returncode == -signal.SIGKILL and described
    broker.launch()


@asynccontextmanager
async def stop(pick, site, random, start_traffic):
    victim, described = await pick(site, random)
    process = psutil.Process(getattr(victim, "process", victim).pid)
    await start_traffic()
    process.suspend()
    yield lambda: process.status() == psutil.STATUS_STOPPED and described
    process.resume()


@asynccontextmanager
async def _harm(proxies, start_traffic, *, cut=False, **state):
    """Puts some of the proxies into a state."""
    await start_traffic()
    healthy = {name: getattr(next(iter(proxies.values())), name) for name in state}
    for proxy in proxies.values():
        proxy.harmed = 0
        vars(proxy).update(state)
        if cut:
            proxy.cut()

    def bite():
        harmed = sum(proxy.harmed for proxy in proxies.values())
        return harmed and f"{harmed} times, on the way to {', '.join(proxies)}"

    yield bite
    for proxy in proxies.values():
        vars(proxy).update(healthy)


def _some_proxies(site, random, *, database=True):
    proxies = {"the servers": site.balancer} | ({"PostgreSQL": site.database_proxy} if database else {})
    if site.cluster:
        pairs = zip(site.cluster.brokers, site.cluster.proxies, strict=True)
        proxies |= {broker.folder.name: proxy for broker, proxy in pairs}
    return dict(random.sample(list(proxies.items()), random.randint(1, len(proxies))))


def cut(site, random, start_traffic):
    return _harm(_some_proxies(site, random), start_traffic, cut=True, refusing=True)


def delay(site, random, start_traffic):
    return _harm(_some_proxies(site, random), start_traffic, delay=random.choice(_DELAYS))


def silence(site, random, start_traffic):
    # PostgreSQL's client leaves this to TCP, to which a proxy on loopback always answers.
    return _harm(_some_proxies(site, random, database=False), start_traffic, silent=True)


@asynccontextmanager
async def hold_commit(site, random, start_traffic):
    """One writer's commit is kept back, and delivered after the first write of its next transaction."""
    proxies, held = site.cluster.proxies, {}
    commits_to_pass = random.randrange(8)

    def is_chosen(proxy, request):
        nonlocal commits_to_pass
        # Only writers with lasting names have a next transaction.
        name = kind_of(request) == END_TRANSACTION and re.search(rb"rowtide\.[\w.-]+", request)
        if held or not name or not request[-1]:
            return False
        if (commits_to_pass := commits_to_pass - 1) < 0:
            held.update(name=name[0], proxy=proxy)
        return bool(held)

    async def release(request):
        # A produce request has its writer's name just before acks=-1.
        if "proxy" in held and kind_of(request) == PRODUCE and held["name"] + b"\xff\xff" in request:
            held["code"] = int.from_bytes((await held.pop("proxy").deliver_lost_request())[-2:])

    def bite():
        if held.get("code") == Code.NONE:
            detail = f"Kafka took a late commit of {held['name'].decode()} for its next transaction"
            raise Broken(Violation("torn transaction", detail))
        return "code" in held and f"{held['name'].decode()}, which Kafka refused with code {held['code']}"

    for proxy in proxies:
        proxy.lose_request, proxy.before_answering = partial(is_chosen, proxy), release
    await start_traffic()
    yield bite
    for proxy in proxies:
        proxy.lose_request = proxy.before_answering = None


@asynccontextmanager
async def _without_space(site, processes):
    said = len(site.journal.lines)
    for process in processes:
        process.fill_disk()

    def bite():
        complaints = [speaker for speaker, text in site.journal.lines[said:] if _DISK_ERROR.search(text)]
        return complaints and f"{len(complaints)} writes refused, to {', '.join(sorted(set(complaints)))}"

    yield bite
    for process in processes:
        process.free_disk()


@asynccontextmanager
async def fill_disk(site, random, start_traffic):
    """The one that holds the log and every cache."""
    await _a_server(site, random)
    for worker in site.workers:
        await _tasks_of(site, worker)
    await start_traffic()
    async with _without_space(site, site.processes) as bite:
        yield bite


@asynccontextmanager
async def fill_cache(site, random, start_traffic):
    """A worker saves its state only twice a minute, or as it takes a task. So this one is also restarted."""
    worker, _ = await _a_worker(site, random)
    await start_traffic()
    await worker.end(signal.SIGTERM)
    worker.start()
    async with _without_space(site, [worker]) as bite:
        yield bite


@asynccontextmanager
async def wipe_cache(site, random, start_traffic):
    """Under a worker and a server as they run. Half of the time they are then restarted, with nothing."""
    victims = [(await pick(site, random))[0] for pick in (_a_worker, _a_server)]
    await start_traffic()
    files = sum(path.is_file() for victim in victims for path in victim.cache.rglob("*"))
    for victim in victims:
        shutil.rmtree(victim.cache, ignore_errors=True)
    if restarted := random.random() < 0.5:
        for victim in victims:
            await victim.end(signal.SIGTERM)
            victim.start()
    names = " and ".join(victim.name for victim in victims)
    yield lambda: files and f"{files} files of {names}{', which were restarted' * restarted}"


_ON_EITHER = {
    "kill-worker": partial(kill, _a_worker),
    "stop-worker": partial(stop, _a_worker),
    "kill-server": partial(kill, _a_server),
    "stop-server": partial(stop, _a_server),
    "kill-client": partial(kill, _a_client),
    "cut": cut,
    "delay": delay,
    "silence": silence,
    "wipe-cache": wipe_cache,
}
FAULTS = {
    "embedded": _ON_EITHER | {"full-disk": fill_disk},
    "kafka": _ON_EITHER
    | {
        "kill-broker": kill_broker,
        "stop-broker": partial(stop, _a_broker),
        "held-commit": hold_commit,
        "full-cache": fill_cache,
    },
}
MOMENTARY = {"held-commit", "wipe-cache"}
"""These end as soon as they have bitten."""

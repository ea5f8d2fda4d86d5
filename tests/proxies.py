"""Loopback proxies whose connections a test can cut, delay or silence."""

import asyncio
from contextlib import suppress

from deploy.kafka.broker import HOST
from rowtide.concurrency.tasks import cancel_all

PRODUCE, END_TRANSACTION = 0, 26
_CHUNK_BYTES = 256 * 1024


class Proxy:
    """Gives each connection to the next of `targets`, which are ports, that takes it."""

    def __init__(self, targets, port=0):
        self.targets = targets
        self.port = port
        self.refusing = False
        self.silent = False
        """What is sent is lost, and its connection is never heard from again."""
        self.delay = 0.0
        self.harmed = 0
        """How many connections and messages have been cut, refused, delayed or lost."""
        self._relays = {}
        """Each one's target."""
        self._turn = 0

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, HOST, self.port, backlog=1024)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        await cancel_all(list(self._relays))

    @property
    def targets_in_use(self):
        return set(self._relays.values())

    def cut(self):
        self.harmed += len(self._relays)
        for relay in self._relays:
            relay.cancel()

    def _accept(self, from_client, to_client):
        if self.refusing:
            self.harmed += 1
            to_client.transport.abort()
            return
        relay = asyncio.create_task(self._relay(from_client, to_client))
        self._relays[relay] = None
        relay.add_done_callback(self._relays.pop)
        relay.add_done_callback(lambda _: to_client.close())

    async def _relay(self, from_client, to_client):
        with suppress(OSError, EOFError):
            from_target, to_target = await self._connect()
            try:
                await self._converse(from_client, to_client, from_target, to_target)
            except _Silenced:
                while await from_client.read(_CHUNK_BYTES):
                    pass
            finally:
                to_target.close()

    async def _connect(self):
        self._turn += 1
        first = self._turn % len(self.targets)
        for target in filter(None, self.targets[first:] + self.targets[:first]):
            with suppress(OSError):
                streams = await asyncio.open_connection(HOST, target)
                self._relays[asyncio.current_task()] = target
                return streams
        raise ConnectionRefusedError

    async def _converse(self, from_client, to_client, from_target, to_target):
        async def copy(source, destination):
            while data := await source.read(_CHUNK_BYTES):
                await self._carry(data, destination)

        ways = [
            asyncio.create_task(copy(*ends)) for ends in ((from_client, to_target), (from_target, to_client))
        ]
        try:
            await next(asyncio.as_completed(ways))
        finally:
            await cancel_all(ways)

    async def _carry(self, data, destination):
        self.harmed += bool(self.silent or self.delay)
        if self.silent:
            raise _Silenced
        if self.delay:
            await asyncio.sleep(self.delay)
        if destination.is_closing():
            raise ConnectionResetError
        destination.write(data)
        await destination.drain()


class KafkaProxy(Proxy):
    """Relays a request at a time, and can break the connection under a chosen one."""

    lose_request = None
    """Picks a request, which is then kept in `lost_request` and not sent."""
    lose_response = None
    """The kind of request whose next answer is lost."""
    lost_request = b""
    before_answering = None
    """Awaited with each request, once the broker has dealt with it."""

    async def deliver_lost_request(self):
        """Returns the broker's answer."""
        from_broker, to_broker = await asyncio.open_connection(HOST, self.targets[0])
        try:
            to_broker.write(self.lost_request)
            return await _read_frame(from_broker)
        finally:
            to_broker.close()

    async def _converse(self, from_client, to_client, from_broker, to_broker):
        while True:
            request = await _read_frame(from_client)
            if self.lose_request and self.lose_request(request):
                self.lose_request, self.lost_request = None, request
                return
            await self._carry(request, to_broker)
            response = await _read_frame(from_broker)
            if kind_of(request) == self.lose_response:
                self.lose_response = None
                return
            if self.before_answering:
                await self.before_answering(request)
            await self._carry(response, to_client)


def kind_of(request):
    return int.from_bytes(request[4:6])


class _Silenced(Exception):
    pass


async def _read_frame(reader):
    size = await reader.readexactly(4)
    return size + await reader.readexactly(int.from_bytes(size))

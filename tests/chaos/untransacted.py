"""A worker with its transactions turned off, which the checker must catch. Rowtide has no such option."""

import asyncio
from contextlib import asynccontextmanager
from unittest import mock

from rowtide.log.embedded.log import EmbeddedLog
from rowtide.log.kafka.log import KafkaLog
from rowtide_app import cli

_BETWEEN_WRITES_SECONDS = 0.3
"""As on a slow network, so that few faults are needed for one to fall between output and checkpoint."""


class _Writer:
    appended_at = None

    def __init__(self, log):
        self._log = log

    @asynccontextmanager
    async def transaction(self):
        yield self

    async def append(self, writes):
        if not writes:
            return
        *output, last = writes
        if output:
            await self._log.append(output, atomic=False)
            await asyncio.sleep(_BETWEEN_WRITES_SECONDS)
        await self._log.append([last], atomic=False)

    async def advance(self, group, positions):
        """Tasks go on from their checkpoints, and these are only for others to see."""


@asynccontextmanager
async def _writer(log, name):
    yield _Writer(log)


def main():
    with mock.patch.object(EmbeddedLog, "writer", _writer), mock.patch.object(KafkaLog, "writer", _writer):
        cli.main()

"""Lists and sends, on request, what waits in the spool."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import rowtide
from rowtide.settings import Settings
from rowtide_connectors.messages import say
from rowtide_connectors.spool.sender import Sender, stops_everything
from rowtide_connectors.spool.spool import Spool, account_of


class Waiting(NamedTuple):
    url: str
    account: str | None
    table: str
    row_count: int
    since: datetime
    folder: str


class Sent(NamedTuple):
    rows: int
    problems: list[str]
    others_wait: bool
    """For another URL or account."""


def waiting() -> list[Waiting]:
    found = []
    for queue in Spool(Settings.load(token="")).all_queues():
        try:
            if address := queue.address():
                rows = sum(piece.rows for piece in queue.pieces())
                since = datetime.fromtimestamp(int(queue.oldest_time()), UTC)
                account = account_of(queue.folder.parent)
                found.append(Waiting(address.url, account, address.table, rows, since, str(queue.folder)))
        except FileNotFoundError:
            pass  # It has just been sent.
        except rowtide.Error as error:
            say(str(error))
    return found


def send(settings: Mapping[str, str | None], *, allow_repeats: bool, folders: Sequence[Path] = ()) -> Sent:
    """`folders` are sent with these settings, whichever they were written for."""
    return asyncio.run(_send(Spool(Settings.load(**settings)), allow_repeats, folders))


async def _send(spool: Spool, allow_repeats: bool, folders: Sequence[Path]) -> Sent:
    problems, chosen = [], spool.queues_under(folders)
    async with aclosing(Sender(spool, allow_repeats=allow_repeats)) as sender:
        await sender.learn_account()
        for queue in chosen or spool.queues():
            try:
                await sender.send(queue)
            except rowtide.Error as error:
                if stops_everything(error):
                    problems.append(f"{error} What is not sent still waits.")
                    break
                problems.append(f"Rows stay in {queue.folder}: {error}")
            queue.tidy()
    own = {queue.key for queue in [*spool.queues(), *chosen]}
    others_wait = any(queue.numbers() for queue in spool.all_queues() if queue.key not in own)
    return Sent(sender.published, problems, others_wait)

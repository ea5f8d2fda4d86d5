"""What the accounting commands share."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import typer

from rowtide_app.cli.common import Target

if TYPE_CHECKING:
    from rowtide_agents.accounting.centre import Centre

T = TypeVar("T")


def run(context: typer.Context, work: Callable[["Centre"], Awaitable[T]], *, install: bool = False) -> T:
    """With `install`, the database `accounting` is made if it is missing."""
    import asyncio

    import rowtide.aio
    from rowtide_agents.accounting.centre import Centre

    async def connected() -> T:
        async with rowtide.aio.connect(target.url, account=target.account, token=target.token()) as db:
            centre = Centre(db)
            await (centre.install() if install else centre.require_installed())
            return await work(centre)

    target: Target = context.obj
    return asyncio.run(connected())

"""Accounting's reports, of the rows that the caller may see."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from rowtide import Result
from rowtide_agents.accounting import reports
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.groupings import By
from rowtide_app.http import results
from rowtide_app.http.accounting import centre_of
from rowtide_app.http.auth import Caller
from rowtide_app.http.statements import while_connected

router = APIRouter(prefix="/v1/accounting/reports", tags=["accounting"], responses=results.DOCUMENTED)

Accept = Annotated[str | None, Header(include_in_schema=False)]
Project = Annotated[str | None, Query(description="With its subprojects.")]
_PERIOD = "A day, a month, a quarter or a year, such as `2027-03` or `2027-Q1`."


@router.get("/usage", response_class=Response)
async def usage(
    request: Request,
    caller: Caller,
    by: Annotated[list[By] | None, Query(description="It can be repeated. Default: project.")] = None,
    start: Annotated[str | None, Query(alias="from", description=_PERIOD)] = None,
    end: Annotated[str | None, Query(alias="to", description=_PERIOD)] = None,
    project: Project = None,
    user: str | None = None,
    machine: str | None = None,
    accept: Accept = None,
) -> Response:
    """Jobs, hours and charges. The header Accept chooses the format, as for statements."""

    def report(centre: Centre) -> Awaitable[Result]:
        groups = by or [By.project]
        return reports.usage(
            centre, groups, start=start, end=end, project=project, user=user, machine=machine
        )

    return await _respond(request, caller, accept, report)


@router.get("/balances", response_class=Response)
async def balances(
    request: Request,
    caller: Caller,
    project: Project = None,
    machine: str | None = None,
    current: Annotated[bool, Query(description="Leave out those that are over.")] = False,
    days: Annotated[int, Query(description="Over which the burn rate is taken.")] = reports.BURN_DAYS,
    accept: Accept = None,
) -> Response:
    """Each allocation's balance, its burn rate, and the date on which it runs out."""

    def report(centre: Centre) -> Awaitable[Result]:
        return reports.balances(centre, project=project, machine=machine, current=current, days=days)

    return await _respond(request, caller, accept, report)


async def _respond(
    request: Request, caller: Caller, accept: str | None, report: Callable[[Centre], Awaitable[Result]]
) -> Response:
    format = results.choose_format(accept)
    centre = await centre_of(caller)
    await centre.require_installed()
    # Until its empty body is taken, a request seems to have ended.
    await request.body()
    result = await while_connected(request, report(centre))
    return await asyncio.to_thread(results.respond, result, format, {}, exact=False)

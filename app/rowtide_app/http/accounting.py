"""What a scheduler calls to admit jobs."""

import asyncio
import uuid
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import BaseModel, Field

from rowtide.aio import Connection
from rowtide_agents.accounting.centre import Centre, Undecided
from rowtide_agents.accounting.standing_holds import list_holds
from rowtide_app.http import results
from rowtide_app.http.auth import Caller
from rowtide_app.http.idempotency import Once
from rowtide_connectors.schedulers.jobs import MOST_NAME_LENGTH, MOST_PROCESSORS, MOST_WALL_SECONDS

router = APIRouter(prefix="/v1/accounting", tags=["accounting"])

Name = Annotated[str, Field(min_length=1, max_length=MOST_NAME_LENGTH)]
Count = Annotated[int, Field(ge=0, le=MOST_PROCESSORS)]
Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class Submission(BaseModel, extra="forbid"):
    machine: Name
    user_name: Name
    project: Name | None = None
    queue: Name | None = None
    qos: Name | None = None
    processors: Count
    gpus: Count = 0
    memory_bytes: Bytes = Field(default=0, description="Of one whole job.")
    disk_bytes: Bytes = 0
    wall_seconds: int = Field(gt=0, le=MOST_WALL_SECONDS, description="The job's limit.")
    jobs: int = Field(default=1, gt=0, lt=2**31, description="The size of an array of such jobs.")


class HeldSubmission(Submission):
    hold_id: Name | None = Field(
        default=None, description="It replaces any hold of that name on the machine."
    )
    lasts_seconds: int | None = Field(
        default=None, gt=0, lt=2**31, description="Until it lapses. By default, wall_seconds and 7 days."
    )


class Release(BaseModel, extra="forbid"):
    machine: Name
    hold_id: Name


class Answer(BaseModel):
    outcome: Literal["granted", "refused", "undecided"]
    reason: str | None = None
    hold_id: str | None = Field(default=None, description="None is held while there are no allocations.")
    allocation: str | None = None
    amount: Decimal | None = Field(default=None, description="In credits, as text.")
    available: Decimal | None = Field(default=None, description="What the allocation has left for holds.")


_UNDECIDED: dict[int | str, dict[str, Any]] = {
    202: {"model": Answer, "description": "The request is kept, and will be decided."}
}


async def centre_of(caller: Caller, wait: float = 0) -> Centre:
    """Never closed, since that would close the server's host."""
    return Centre(await Connection(caller), patience=timedelta(seconds=wait))


class _Asking:
    def __init__(self, caller: Caller, once: Once, wait: float, response: Response) -> None:
        self._caller = caller
        self._once = once
        self._wait = wait
        self._response = response

    async def __call__(self, kind: str, request: BaseModel) -> Answer:
        centre, columns = await centre_of(self._caller, self._wait), request.model_dump()
        request_id, key = uuid.uuid4().hex, None
        if once := self._once:
            account = self._caller.access.account
            assert account is not None
            key = once.within("accounting", account.id, once.sequence).key
            # Decisions outlast keys, and one job must never get another's.
            request_id = once.within(key, kind, request.model_dump_json()).key
        try:
            decision = await centre.ask(kind, request_id=request_id, idempotency_key=key, **columns)
        except Undecided as undecided:
            self._response.status_code = 202
            hold_id = columns.get("hold_id") or (request_id if kind == "hold" else None)
            return Answer(outcome="undecided", reason=str(undecided), hold_id=hold_id)
        details = {name: value for name, value in decision._asdict().items() if name != "granted"}
        return Answer(outcome="granted" if decision.granted else "refused", **details)


async def _asking(
    caller: Caller,
    once: Once,
    response: Response,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to go on waiting for a decision.")] = 10,
) -> _Asking:
    return _Asking(caller, once, wait, response)


Ask = Annotated[_Asking, Depends(_asking)]


@router.post("/holds", responses=_UNDECIDED)
async def place_hold(submission: HeldSubmission, ask: Ask) -> Answer:
    """Admit a job, and set aside the most that it can cost. A refusal also has the status 200."""
    return await ask("hold", submission)


@router.post("/quotes", responses=_UNDECIDED)
async def quote(submission: Submission, ask: Ask) -> Answer:
    """Say what a job may cost, and whether it would be admitted now."""
    return await ask("quote", submission)


@router.post("/releases", responses=_UNDECIDED)
async def release_hold(release: Release, ask: Ask) -> Answer:
    """Free the hold of a job that will not run."""
    return await ask("release", release)


@router.get("/holds", response_class=Response, responses=results.DOCUMENTED)
async def show_holds(
    caller: Caller,
    machine: str | None = None,
    project: str | None = None,
    user_name: str | None = None,
    accept: Annotated[str | None, Header(include_in_schema=False)] = None,
) -> Response:
    """The holds that the account may see. The header Accept chooses the format, as for a statement."""
    format = results.choose_format(accept)
    found = await list_holds(await centre_of(caller), machine=machine, project=project, user_name=user_name)
    return await asyncio.to_thread(results.respond, found, format, {}, exact=False)

"""Changes rows of the set-up tables, and says what follows from that."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from hashlib import sha256

from rowtide.errors import AlreadyExists, Forbidden, InputError, NotFound, PublishRefused
from rowtide_agents.accounting import oversight, periods
from rowtide_agents.accounting.centre import Centre
from rowtide_app.cli.accounting import names
from rowtide_app.cli.accounting.completing import complete
from rowtide_app.cli.accounting.kinds import ALLOCATION, MEMBER, RATE, Kind, Row
from rowtide_app.cli.accounting.showing import trimmed
from rowtide_app.cli.common import counted, say, spelt, warn
from rowtide_schemas.errors import suggestion

_ENFORCED = {
    MEMBER.table: (
        "Membership is",
        "in every project, a job is charged only if its user is a member of its project",
    ),
    ALLOCATION.table: (
        "Allocations are",
        "in every project, a job is charged only if there is an allocation for it",
    ),
}


async def write(
    centre: Centre,
    kind: Kind,
    keys: Sequence[Row],
    changes: Callable[[Row], Row],
    *,
    only_new: bool = False,
    only_old: bool = False,
) -> None:
    """`changes` is given each row as it is, and the columns that it leaves out stay so."""
    edits, notes, investigators = [], [], []
    for key in keys:
        versions = await _versions(centre, kind, key)
        before = await (_existing if only_old else _find)(centre, kind, key)
        if before and only_new:
            raise AlreadyExists(f"The {kind.title(key)} exists. Change it with {kind.noun} set.")
        given = dict(changes(before))
        notes += await names.doubts(centre, kind, key | given)
        investigators += [{"project": key.get("name"), "user_name": each} for each in given.pop("pis", ())]
        row = key | before
        notes += await complete(centre, kind, row, given)
        edits.append((key, versions, before, row))
    async with _consequences(centre, kind):
        for key, versions, before, row in edits:
            await _publish(centre, kind, before, row)
            if await _versions(centre, kind, key) > versions + 1:
                raise AlreadyExists(
                    f"Another account changed the {kind.title(key)} at the same moment, and only the later "
                    f"change stands. Look at it with {kind.noun} list."
                )
        for each in investigators:
            # One who is tied to a machine stays so.
            places = [row["machine"] for row in await _matching(centre, MEMBER, each)] or ["*"]
            await centre.db.publish(MEMBER.table, [each | {"machine": at, "role": "pi"} for at in places])
            say(f"Made {each['user_name']} a PI of {each['project']}.")
        for note in dict.fromkeys(notes):
            say(note)


async def remove(centre: Centre, kind: Kind, keys: Sequence[Row]) -> None:
    keys = [await _dated(centre, key) if kind is RATE else key for key in keys]
    rows = [await _existing(centre, kind, key) for key in keys]
    async with _consequences(centre, kind):
        for key in keys:
            await centre.db.execute(f"DELETE FROM {kind.table} WHERE {_where(key)}", list(key.values()))
            say(f"Removed the {kind.title(key)}.")
        for row in rows:
            if kind is ALLOCATION:
                say("Its account is closed, and what was left in it has expired.")
            if kind is RATE and row["since"] <= periods.today():
                say(f"Jobs that started from {row['since']} are repriced, by adjustments in the ledger.")
            for note in await names.still_named(centre, kind, row):
                say(note)


async def _dated(centre: Centre, key: Row) -> Row:
    """A rate needs no date if it is the only one. No other is suggested, since removing it would reprice."""
    scope = {column: value for column, value in key.items() if column != "since"}
    days = sorted(row["since"] for row in await _matching(centre, RATE, scope))
    if not days:
        raise NotFound(f"There is no {RATE.title(scope)}. See rowtide accounting rate list.")
    if (day := key.get("since", None if days[1:] else days[0])) not in days:
        raise NotFound(
            f"The {RATE.title(scope)} is set from {', '.join(map(str, days))}. Give one as --from."
        )
    return scope | {"since": day}


def _where(key: Row) -> str:
    return " AND ".join(f"{column} = ?" for column in key)


async def _matching(centre: Centre, kind: Kind, columns: Row) -> list[Row]:
    sql = f"SELECT *, _ts FROM {kind.table} WHERE {_where(columns)}"
    return list(await centre.db.latest(sql, list(columns.values())))


async def _versions(centre: Centre, kind: Kind, key: Row) -> int:
    """How often a row has been written. Of one with a single field, the later change loses no other."""
    if len(kind.fields) == 1:
        return 0
    return len(await centre.db.history(f"SELECT 1 FROM {kind.table} WHERE {_where(key)}", list(key.values())))


async def _find(centre: Centre, kind: Kind, key: Row) -> Row:
    """Empty if there is none."""
    return next(iter(await _matching(centre, kind, key)), {})


async def _existing(centre: Centre, kind: Kind, key: Row) -> Row:
    if row := await _find(centre, kind, key):
        return row
    rows = list(await centre.db.latest(f"FROM {kind.table}"))
    arguments = [field.column for field in kind.key if field.is_argument]
    rows = [row for row in rows if all(row[each] == key[each] for each in arguments)] or rows
    titles = [kind.title(row).partition(" ")[2] for row in rows]
    raise NotFound(f"There is no {kind.title(key)}.{suggestion(kind.title(key).partition(' ')[2], titles)}")


async def _publish(centre: Centre, kind: Kind, before: Row, row: Row) -> None:
    title, keys = kind.title(row), {"_ts", *(field.column for field in kind.key)}
    changed = [name for name in row | before if name not in keys and row.get(name) != before.get(name)]
    if before and not changed:
        say(f"The {title} is unchanged.")
        return
    # Of one account's commands that start from the same row, only one is taken.
    once = sha256(repr(before).encode()).hexdigest() if before else None
    overtaken = AlreadyExists(f"Another command has just changed the {title}. Look at it, and try again.")
    row.pop("_ts", None)
    try:
        published = await centre.db.publish(kind.table, [row], idempotency_key=once)
    except AlreadyExists:
        raise overtaken from None
    except Forbidden:
        raise
    except PublishRefused as refused:
        raise InputError(f"The {title} is refused: {refused.column or 'it'}: {refused.reason}.") from None
    if published.repeated:
        raise overtaken
    details = ", ".join(f"{name} {spelt(trimmed(row.get(name))) or 'cleared'}" for name in changed)
    say(f"{'Changed' if before else 'Added'} the {title}{': ' * bool(details)}{details}.")


@asynccontextmanager
async def _consequences(centre: Centre, kind: Kind) -> AsyncIterator[None]:
    """Jobs that came before the change are judged before it, whether or not a worker runs."""
    await centre.settle()
    was, waited = await enforced(centre), await _waiting(centre) if kind.decides else None
    yield
    now = await enforced(centre)
    for table, (subject, meaning) in _ENFORCED.items():
        if table in now - was:
            say(f"{subject} now enforced: {meaning}. Jobs that have been charged stay charged.")
        elif table in was - now:
            say(f"{subject} no longer enforced, since that was the last.")
    warn(await centre.settle())
    if waited is not None and ((waiting := await _waiting(centre) or 0) or waited or now != was):
        change = f" ({waited:,} before)" if waited != waiting else ""
        why = " See why with rowtide accounting status." if waiting else ""
        say(f"{counted(waiting, 'job waits', 'jobs wait')} in suspense{change}.{why}")


async def enforced(centre: Centre) -> set[str]:
    """Of the tables of members and allocations, those that have a row which the caller can see."""
    found = set()
    for table in _ENFORCED:
        with suppress(NotFound, Forbidden):
            found |= {table} if await centre.db.latest(f"SELECT 1 FROM {table} LIMIT 1") else set()
    return found


async def _waiting(centre: Centre) -> int | None:
    """None for an account that may not know."""
    with suppress(NotFound, Forbidden):
        return sum(row["jobs"] for row in await oversight.waiting(centre))
    return None

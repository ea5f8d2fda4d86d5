"""Points out names that match nothing. Logs may bring any name, so none is refused."""

from contextlib import suppress

from rowtide.errors import Forbidden, NotFound
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.oversight import may_be_waiting
from rowtide_app.cli.accounting.kinds import KINDS, Kind, Row
from rowtide_app.cli.common import counted
from rowtide_schemas.errors import suggestion

_SOURCES = {
    "site": {"sites": "name"},
    "machine": {"machines": "name", "usage": "machine"},
    "project": {"projects": "name", "members": "project", "allocations": "project", "usage": "project"},
    "user": {"users": "name", "members": "user_name", "usage": "user_name"},
    "queue": {"rates": "queue", "usage": "queue"},
    "allocation": {"balances": "allocation"},
}
_OFTEN_NEW = ("user", "queue")
"""These are pointed out only if they differ from a known one in letter case, or by two letters' order."""


async def others(centre: Centre, noun: str, name: str) -> set[str] | None:
    """The names that the caller can see, or None if this is one of them."""
    known: set[str] = set()
    await centre.catch_up()
    for table, column in _SOURCES[noun].items():
        with suppress(NotFound, Forbidden):
            found = await centre.db.latest(f"SELECT DISTINCT {column} FROM accounting.{table}")
            known.update(row[column] for row in found if row[column])
        if name in known:
            return None
    return known


async def not_set_up(centre: Centre, kind: Kind) -> list[str]:
    """The names of this kind that jobs have been charged under, and that have no row."""
    if not (column := _SOURCES.get(kind.noun, {}).get("usage")):
        return []
    sql = f"SELECT {column} AS name FROM accounting.usage EXCEPT SELECT name FROM {kind.table} ORDER BY 1"
    return [row["name"] for row in await centre.query(sql) if row["name"]]


async def doubt(centre: Centre, noun: str, name: str) -> str | None:
    if (known := await others(centre, noun, name)) is None:
        return None
    column = _SOURCES[noun].get("usage")
    if waits := await may_be_waiting(centre, column, name) if column else False:
        return None
    where = " in what you can see, though jobs that wait in suspense may have it" if waits is None else ""
    return f"No {noun} {name} is known{where}.{suggestion(name, known)}"


async def doubts(centre: Centre, kind: Kind, given: Row) -> list[str]:
    found = []
    for field in (*kind.key, *kind.fields):
        value = given.get(field.column)
        for name in value if isinstance(value, list) else [value]:
            if field.names and name not in (None, "*") and (note := await _doubt(centre, field.names, name)):
                found.append(f"Note: {note}")
    return found


async def _doubt(centre: Centre, noun: str, name: str) -> str | None:
    if noun not in _OFTEN_NEW:
        return await doubt(centre, noun, name)
    known = await others(centre, noun, name) or ()
    alike = [each for each in known if _letters(each) == _letters(name)]
    return f"No {noun} {name} is known.{suggestion(name, alike)}" if alike else None


def _letters(name: str) -> tuple[list[str], list[str]]:
    """Digits keep their order, since user12 and user21 are both meant."""
    return sorted(name.lower()), [each for each in name if each.isdigit()]


async def still_named(centre: Centre, removed: Kind, row: Row) -> list[str]:
    notes = []
    for kind in KINDS:
        for field in (each for each in (*kind.key, *kind.fields) if each.names == removed.noun):
            if field.column != "pis":
                with suppress(NotFound, Forbidden):
                    sql = f"SELECT 1 FROM {kind.table} WHERE {field.column} = ?"
                    if count := len(await centre.db.latest(sql, [row["name"]])):
                        notes.append(f"Note: it is still the {field.column} of {counted(count, kind.noun)}.")
    return notes

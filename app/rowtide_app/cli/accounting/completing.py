"""What is particular to each kind: a step that makes a row whole, and refuses one that cannot be right."""

import os
from collections.abc import Awaitable, Callable, Mapping

from rowtide.errors import InputError
from rowtide_agents.accounting import periods, plugins
from rowtide_agents.accounting.centre import Centre
from rowtide_agents.accounting.policy import Allocation
from rowtide_agents.accounting.tables import ANY
from rowtide_agents.accounting.trial import try_condition
from rowtide_app.cli.accounting.kinds import Kind, Row
from rowtide_app.cli.common import counted
from rowtide_connectors.schedulers.machine import Given, Machine


async def complete(centre: Centre, kind: Kind, row: Row, given: Row) -> list[str]:
    """Put what was given into the row. Returns what is to be said once it is written."""
    return await _STEPS.get(kind.noun, _plain)(centre, row, given)


def _merge(row: Row, given: Row) -> None:
    """A column that is cleared is left out, and so has its default."""
    for column, value in given.items():
        if value is None:
            row.pop(column, None)
        else:
            row[column] = value


async def _plain(centre: Centre, row: Row, given: Row) -> list[str]:
    _merge(row, given)
    return []


async def _machine(centre: Centre, row: Row, given: Row) -> list[str]:
    if "mapping" in given:
        mapping = dict(row.get("mapping") or {}) | dict(given["mapping"])
        given["mapping"] = {field: text.strip() for field, text in mapping.items() if text.strip()} or None
    _merge(row, given)
    machine = Machine(Given(row["name"]), row)
    spelt = {"log_format": machine.format, "timezone": str(machine.zone)}
    row |= {column: value for column, value in spelt.items() if given.get(column)}
    return []


async def _project(centre: Centre, row: Row, given: Row) -> list[str]:
    _merge(row, given)
    if parent := given.get("parent"):
        found = await centre.db.latest("SELECT name, parent FROM accounting.projects")
        parents, line = {each["name"]: each["parent"] for each in found}, [row["name"]]
        while parent and parent not in line:
            line.append(parent)
            parent = parents.get(parent)
        if parent == row["name"]:
            raise InputError(f"{parent} would be a part of itself: {' in '.join([*line, parent])}.")
    return []


async def _rate(centre: Centre, row: Row, given: Row) -> list[str]:
    is_same, since, today = row.get("price") == given["price"], row["since"], periods.today()
    _merge(row, given)
    if is_same:
        return []
    if since < today:
        return [f"This reprices past jobs that started from {since}, by adjustments in the ledger."]
    return [f"It is for jobs that start from {since}. An earlier --from would reprice past jobs."]


async def _allocation(centre: Centre, row: Row, given: Row) -> list[str]:
    if whole := given.pop("period", None):
        if given.keys() & {"starts_on", "ends_on"}:
            raise InputError("Give --period, or --from and --to, and not both.")
        given["starts_on"], given["ends_on"] = whole
    before = dict(row)
    _merge(row, given)
    row.setdefault("starts_on", periods.today())
    needed = {"project": "--project", "amount": "--amount", "ends_on": "--period (or --from and --to)"}
    if missing := [flag for column, flag in needed.items() if column not in row]:
        raise InputError(f"The allocation {row['name']} needs {' and '.join(missing)}.")
    if row["ends_on"] < row["starts_on"]:
        raise InputError(f"It would end on {row['ends_on']}, before it starts on {row['starts_on']}.")
    notes = []
    if row["ends_on"] < periods.today():
        notes.append("Its period is over: it pays for that period's jobs, and the rest expires.")
    if "amount" in before and not Allocation.of({"machine": ANY, "qos": ANY} | row).includes(
        Allocation.of(before)
    ):
        notes.append(
            "Jobs that it no longer covers move to an allocation that does, or to their project's account."
        )
    return notes


async def _rule(centre: Centre, row: Row, given: Row) -> list[str]:
    condition, plugin = given.get("condition"), given.get("plugin")
    if condition or plugin:
        given |= {"condition": condition, "plugin": plugin}
    _merge(row, given)
    if bool(row.get("condition")) == bool(row.get("plugin")):
        raise InputError("A rule needs either --sql or --python.")
    if condition:
        tried, broken = await try_condition(centre, condition)
        verdict = f"Of {counted(tried, 'earlier job')} that it was tried on, {broken:,} would fail it."
        return [f"{verdict} Jobs that have been charged stay charged."] if tried else []
    if plugin and not os.environ.get("ROWTIDE_PLUGINS"):
        return [
            f"ROWTIDE_PLUGINS is not set here, so it was not tried. Jobs wait unless workers find {plugin}."
        ]
    if plugin:
        plugins.load(plugin).start()
    return []


_STEPS: Mapping[str, Callable[[Centre, Row, Row], Awaitable[list[str]]]] = {
    "machine": _machine,
    "project": _project,
    "rate": _rate,
    "allocation": _allocation,
    "rule": _rule,
}

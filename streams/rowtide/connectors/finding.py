"""Finds connectors through the `rowtide.connectors` entry points, which are named like `postgres.source`."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from rowtide.errors import ConnectorError, QueryError
from rowtide.pandas_hiding import reveal_pandas
from rowtide_schemas.errors import suggestion


def kinds(role: str) -> list[str]:
    names = entry_points(group="rowtide.connectors").names
    return sorted(name.removesuffix(f".{role}") for name in names if name.endswith(f".{role}"))


@cache
def find(kind: str, role: str) -> type[Any]:
    for entry in entry_points(group="rowtide.connectors", name=f"{kind}.{role}"):
        if not entry.module.startswith("rowtide_connectors."):
            reveal_pandas()
        try:
            plugin: type[Any] = entry.load()
        except ModuleNotFoundError as error:
            extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
            raise ConnectorError(
                f"The {kind} connector needs {error.name}. "
                f"Install it with: pip install '{entry.dist.name if entry.dist else kind}{extras}'"
            ) from None
        return plugin
    advice = suggestion(kind, kinds(role)) or f" There are: {', '.join(kinds(role))}."
    raise QueryError(f"There is no {role} connector {kind[:40]}.{advice}")

"""The system tables, as queries find them. They are in no catalog, so every log has them."""

from functools import cache

from rowtide.catalog.table import Table, TableVersion
from rowtide.errors import QueryError
from rowtide.system.definitions import NAMES, definition_of, is_system_table
from rowtide_schemas.table import TableName


class SystemTable(Table):
    """Any account may read it, since its rows are worked out for whoever asks."""

    @property
    def kind(self) -> str:
        return "system table"

    def require_log(self) -> None:
        raise QueryError(
            f"{self.name} is Rowtide's own, and is worked out when asked. It can only be queried, "
            "or followed by a continuous query that reads nothing but system tables."
        )


def system_table(name: TableName) -> SystemTable | None:
    return _table(name.table.lower()) if is_system_table(name) else None


def system_tables() -> list[SystemTable]:
    return list(map(_table, NAMES))


@cache
def _table(name: str) -> SystemTable:
    return SystemTable(f"system.{name}", [TableVersion(0, 0, definition_of(name))], {})

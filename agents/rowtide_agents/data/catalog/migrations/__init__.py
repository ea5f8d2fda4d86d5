"""Brings a catalog's tables to this release's format. Each of `versions` is a step, and never changes."""

import threading
from pathlib import Path

import sqlalchemy as sa

from rowtide.errors import FormatTooNew

FORMAT = 1
FORMAT_TABLE = sa.table("format", sa.column("version_num"))

_alembic = threading.Lock()
"""It works through globals."""


def stored_format(connection: sa.Connection) -> int:
    """0 where there is no catalog."""
    if not sa.inspect(connection).has_table(FORMAT_TABLE.name):
        return 0
    return require_known(connection.execute(FORMAT_TABLE.select()).scalar_one())


def require_known(format: int | str) -> int:
    if not str(format).isdecimal() or int(format) > FORMAT:
        raise FormatTooNew(
            f"The file catalog has format {format}, and this Rowtide reads up to {FORMAT}. Upgrade it."
        )
    return int(format)


def migrate(connection: sa.Connection, to: int = FORMAT) -> None:
    """Within the caller's transaction."""
    if stored_format(connection) < to:
        # Slow to import, and seldom needed.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        with _alembic:
            command.upgrade(config, str(to))

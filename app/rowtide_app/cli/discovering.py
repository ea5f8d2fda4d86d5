"""What `rowtide discover` does with the tables that it has found."""

import sys
from collections.abc import Sequence

import rowtide
from rowtide_app.cli.common import Format, printable, say
from rowtide_app.cli.printing import print_rows
from rowtide_connectors.foreign.discovery import Discovered


def print_list(tables: Sequence[Discovered], format: Format) -> None:
    nothing = "" if format is Format.table else None
    rows = [
        {
            "name": table.name,
            "columns": ", ".join(f"{each.name} {each.sql_type}" for each in table.shape.columns) or nothing,
            "key": ", ".join(table.shape.key) or nothing,
            "problem": table.problem or nothing,
        }
        for table in tables
    ]
    print_rows(rows, ["name", "columns", "key", "problem"], format)


def print_statements(tables: Sequence[Discovered]) -> None:
    for table in tables:
        if table.problem:
            say(f"Left out {table.name}: {table.problem}")
        else:
            print(f"{printable(table.statement) if sys.stdout.isatty() else table.statement};")


def register_tables(db: "rowtide.Connection", tables: Sequence[Discovered]) -> bool:
    """Whether a table of each name is now there. One that fails does not hold back the others."""
    is_whole = True
    for table in tables:
        try:
            if table.problem:
                raise rowtide.ConnectorError(table.problem)
            db.execute(table.statement)
        except rowtide.AlreadyExists:
            say(f"Skipped {table.name}: a table of that name exists.")
        except (rowtide.ConnectorError, rowtide.QueryError, rowtide.SchemaError) as error:
            say(f"Cannot register {table.name}: {error}")
            is_whole = False
        else:
            say(f"Registered {table.name}.")
    return is_whole

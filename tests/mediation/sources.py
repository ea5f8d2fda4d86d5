"""SQLite files that stand for other people's databases."""

import sqlite3
from contextlib import closing


def sqlite_table(path, columns, rows, table="t"):
    """Returns the options that reach it."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE {table} ({columns})")
        for row in rows:
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    return f"connector = 'sqlite', url = 'sqlite:///{path}', table = '{table}'"


def tuples(result):
    return [tuple(row.values()) for row in result]


def chosen(explanation):
    return sorted(row["producer"] for row in explanation if row["chosen"] and row["kind"] != "merge")

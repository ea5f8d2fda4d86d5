"""The hospitals' own systems, with made-up data. None of them knows of Rowtide."""

import sqlite3
from contextlib import closing, contextmanager
from xml.etree import ElementTree

import psycopg

SCHEMA = "rowtide_hospitals"
STATES = ("CA", "CA", "CA", "NV", "NV", "OR", "WA")
HILL, LAKE = range(1, 201), range(201, 251)


def patients(ids):
    return [{"id": id, "name": f"Patient {id}", "state": STATES[id % len(STATES)]} for id in ids]


@contextmanager
def hill_hospital(url):
    """It shares its records through a view. Gives a function that makes it slow."""

    def slow_down(seconds):
        database.execute(
            f"CREATE OR REPLACE VIEW {SCHEMA}.patient AS "
            f"SELECT record.* FROM {SCHEMA}.record, pg_sleep({seconds})"
        )

    with psycopg.connect(url, autocommit=True) as database:
        database.execute(f"CREATE SCHEMA {SCHEMA}")
        try:
            database.execute(f"CREATE TABLE {SCHEMA}.record (id bigint PRIMARY KEY, name text, state text)")
            insert = f"INSERT INTO {SCHEMA}.record VALUES (%(id)s, %(name)s, %(state)s)"
            database.cursor().executemany(insert, patients(HILL))
            slow_down(0)
            yield slow_down
        finally:
            database.execute(f"DROP SCHEMA {SCHEMA} CASCADE")


def write_files(folder):
    everyone = [*HILL, *LAKE]
    write_xml(folder / "lake.xml", "patient", patients(LAKE))
    write_xml(folder / "visits.xml", "visit", [{"id": 5000 + id, "patient_id": id} for id in everyone])
    tests = [(5000 + id, "negative" if id % 2 else "positive") for id in everyone]
    write_sqlite(folder / "lab.db", "test", "visit_id INTEGER PRIMARY KEY, result TEXT", tests)
    west = [tuple(each.values()) for each in patients(HILL) if each["state"] in ("CA", "OR", "WA")]
    write_sqlite(folder / "west.db", "patient", "id INTEGER PRIMARY KEY, name TEXT, state TEXT", west)


def write_xml(path, tag, rows):
    root = ElementTree.Element(f"{tag}s")
    for row in rows:
        element = ElementTree.SubElement(root, tag)
        for name, value in row.items():
            ElementTree.SubElement(element, name).text = str(value)
    ElementTree.ElementTree(root).write(path)


def write_sqlite(path, table, columns, rows):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE {table} ({columns})")
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

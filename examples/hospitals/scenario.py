"""One query, while the hospitals behind it are copied, join, go down and slow down."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
from world import SCHEMA, hill_hospital, write_files

import rowtide

POSITIVES = """
    SELECT p.hospital, count(*) AS patients
    FROM patients p JOIN visits v ON v.patient_id = p.id JOIN tests t ON t.visit_id = v.id
    WHERE p.state IN (?, ?) AND t.result = 'positive'
    GROUP BY ALL ORDER BY ALL"""


def ask(db, *states, **tolerances):
    answer = db.static(POSITIVES, states, **tolerances)
    counts = ", ".join(f"{row['patients']} at {row['hospital']}" for row in answer)
    print(f"   Positive tests in {' and '.join(states)}: {counts}.")
    for warning in answer.warnings:
        print(f"   Warning: {warning}")


def explain(db, *states):
    for row in db.execute(f"EXPLAIN {POSITIVES}", states, max_staleness="5 minutes"):
        if row["table"] == "main.patients":
            print(f"   {row['producer']} {'answers' if row['chosen'] else row['how']}.")


def join_three_sources(db, folder):
    print("1. Patients are in PostgreSQL, visits in an XML file and tests in SQLite. One SELECT joins them.")
    db.execute(f"""
        CREATE FOREIGN TABLE patients (hospital TEXT, id BIGINT, name TEXT, state TEXT);
        CREATE PRODUCER hill FOR patients
        WITH (connector = 'postgres', url = 'env:HILL_URL', schema = '{SCHEMA}', table = 'patient')
        WHERE hospital = 'hill';
        CREATE FOREIGN TABLE visits WITH (connector = 'file', path = '{folder}/visits.xml');
        CREATE FOREIGN TABLE tests
        WITH (connector = 'sqlite', url = 'sqlite:///{folder}/lab.db', table = 'test')
    """)
    ask(db, "CA", "NV")


def use_a_partial_copy(db, folder):
    print(
        "2. A west coast office has a copy of Hill's patients in CA, OR and WA. It serves only those states."
    )
    db.execute(f"""
        CREATE REPLICA west FOR patients
        WITH (connector = 'sqlite', url = 'sqlite:///{folder}/west.db', table = 'patient',
            staleness = '1 minute')
        WHERE state IN ('CA', 'OR', 'WA')
    """)
    for states in (("CA", "OR"), ("CA", "NV")):
        ask(db, *states, max_staleness="5 minutes")
        explain(db, *states)


def let_a_hospital_join(db, folder):
    print("3. Lake joins, with an XML file. The query finds its patients, and has not changed.")
    db.execute(f"""
        CREATE PRODUCER lake FOR patients WITH (connector = 'file', path = '{folder}/lake.xml')
        WHERE hospital = 'lake'
    """)
    ask(db, "CA", "NV")


def lose_a_hospital(db, folder):
    print("4. Lake goes down. That is an error, unless the doctor would rather have what there is.")
    hidden = (folder / "lake.xml").rename(folder / "unreachable")
    try:
        ask(db, "CA", "NV")
    except rowtide.MissingSource as error:
        print(f"   Error: {error}")
    ask(db, "CA", "NV", allow_partial=True)
    hidden.rename(folder / "lake.xml")


def restore_a_policy(db, slow_down):
    def keep_asking_until(condition):
        deadline = time.monotonic() + 120
        while not (rows := list(db.latest(condition))):
            if time.monotonic() > deadline:
                sys.exit(f"Gave up waiting for: {condition}")
            db.static(POSITIVES, ["CA", "NV"], max_staleness="5 minutes")
            time.sleep(0.1)
        return rows[0]

    print("5. Hill slows down, and breaks a policy. The placement agent makes a cache, which restores it.")
    db.execute("""
        CREATE POLICY overview FOR patients WITH (
            availability = '99%', response_time = '800 ms', percentile = 90, staleness = '5 minutes',
            budget = '100 MiB', window = '6 seconds', min_queries = 2, mode = 'auto')
    """)
    slow_down(1)
    goal = "FROM system.compliance WHERE goal = 'response_time'"
    missed = keep_asking_until(f"{goal} AND NOT met")
    print(f"   Missed: queries take {missed['actual']:.2f} s, and the goal is {missed['target']} s.")
    advice = keep_asking_until("FROM system.advice WHERE state = 'kept'")
    print(f"   Made: {advice['statement']}")
    print(f"   Why: {advice['reason']}")
    met = keep_asking_until(f"{goal} AND met")
    print(f"   Met: queries take {met['actual']:.2f} s.")
    ask(db, "CA", "NV", max_staleness="5 minutes")


@contextmanager
def worker(url):
    """Runs `rowtide worker`, in which the placement agent lives."""
    with subprocess.Popen([sys.executable, "-m", "rowtide_app", "--url", url, "worker"]) as process:
        try:
            yield
        finally:
            process.terminate()


def main(postgres_url):
    os.environ["HILL_URL"] = postgres_url
    with tempfile.TemporaryDirectory() as temporary, hill_hospital(postgres_url) as slow_down:
        write_files(folder := Path(temporary))
        with rowtide.connect(folder / "rowtide") as db, worker(folder / "rowtide"):
            join_three_sources(db, folder)
            use_a_partial_copy(db, folder)
            let_a_hospital_join(db, folder)
            lose_a_hospital(db, folder)
            restore_a_policy(db, slow_down)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(
            "Give the URL of a PostgreSQL database: python scenario.py postgresql://user:password@host/db"
        )
    try:
        main(sys.argv[1])
    except psycopg.Error as error:
        sys.exit(f"Cannot set up Hill's database: {str(error).splitlines()[0]}")

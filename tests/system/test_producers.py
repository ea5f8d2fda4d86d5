"""The producer registry."""

import pytest

import rowtide
from tests.mediation.sources import tuples
from tests.serving import Served
from tests.support import eventually

LOGGED = ["latest", "history", "continuous"]
JOBS = (
    "CREATE TABLE jobs (id INT PRIMARY KEY, site TEXT) WITH (partitions = 1, history_retention = '7 days');"
)


def patients(source):
    return f"""
        CREATE FOREIGN TABLE patients (hospital TEXT, id BIGINT, name TEXT, state TEXT);
        CREATE PRODUCER hill FOR patients WITH ({source("hill")}) WHERE hospital = 'hill';
        CREATE REPLICA west FOR patients (id, state) WITH ({source("west")}, staleness = '1 minute')
            WHERE state = 'CA';"""


async def listed(db, columns):
    rows = tuples(await db.static(f"SELECT name, {columns} FROM system.producers"))
    return {name: tuple(rest) for name, *rest in rows}


async def test_every_kind_is_listed_with_what_it_holds(tmp_path, source):
    async with rowtide.aio.connect(tmp_path / "log", origin="loader") as db:
        await db.execute(f"""{JOBS} {patients(source)}
            CREATE CACHE near FOR patients (id) WITH (ttl = '1 minute');
            CREATE MATERIALIZED VIEW sites AS SELECT DISTINCT site FROM jobs;
            CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs WHERE id > 0;
            CREATE SOURCE shop WITH ({source("shop").replace("table =", "tables =")});
            CREATE SINK copy WITH (connector = 'sqlite', url = 'sqlite:///{tmp_path}/copy.db')
                AS SELECT id FROM jobs WHERE id < 9""")
        async with db.producer("jobs", where="site = 'RAL'"):
            await eventually(lambda: db.static("FROM system.producers WHERE name = 'loader'"))
            found = await listed(db, '"table", kind, predicate, columns, answers, history')
    every = ["hospital", "id", "name", "state"]
    assert found == {
        "loader": ("main.jobs", "primary", "site = 'RAL'", ["id", "site"], LOGGED, "7 days"),
        "shop": ("main.t", "primary", None, ["id", "name", "state"], LOGGED, "forever"),
        "sites": ("main.sites", "secondary", None, ["site"], LOGGED, found["sites"][-1]),
        "cold": ("main.jobs", "secondary", "id > 0", ["id", "site"], ["history"], "forever"),
        "copy": ("main.jobs", "replica", "id < 9", ["id"], [], None),
        "hill": ("main.patients", "foreign", "hospital = 'hill'", every, ["static"], None),
        "west": ("main.patients", "replica", "state = 'CA'", ["id", "state"], ["static"], None),
        "near": ("main.patients", "cache", None, ["id"], ["static"], None),
    }


async def test_a_source_that_fails_is_down_here_and_in_the_lineage(direct, source, tmp_path):
    await direct.execute(patients(source))
    assert await listed(direct, "state, staleness, copy_of") == {
        "hill": ("registered", 0, None),
        "west": ("registered", 60, "hill"),
    }
    (tmp_path / "hill.db").write_text("This is no database." * 50)
    with pytest.raises(rowtide.MissingSource):
        await direct.static("FROM patients")
    assert await listed(direct, "state") == {"hill": ("down",), "west": ("registered",)}
    assert {row["id"]: (row["state"], row["reads"]) for row in await direct.execute("SHOW LINEAGE")} == {
        "producer:main.patients/hill": ("down", []),
        "foreign table:main.patients": (None, ["producer:main.patients/hill"]),
        "replica:main.patients/west": ("registered", ["foreign table:main.patients"]),
    }


async def test_the_lineage_draws_only_a_few_of_many(direct, source):
    options = source("a")
    await direct.execute("CREATE FOREIGN TABLE t (id BIGINT)")
    for number in range(14):
        await direct.execute(f"CREATE PRODUCER p{number} FOR t WITH ({options})")
    *producers, table = await direct.execute("SHOW LINEAGE")
    assert [row["name"] for row in producers] == [*(f"p{number}" for number in range(12)), "2 more"]
    assert len(table["reads"]) == 13


async def test_a_view_is_heard_of_while_a_worker_runs(tmp_path):
    async with rowtide.aio.connect(tmp_path / "log") as db:
        await db.execute(f"""{JOBS} CREATE MATERIALIZED VIEW sites AS SELECT DISTINCT site FROM jobs;
            INSERT INTO jobs VALUES (1, 'RAL')""")

        async def is_now(*state):
            return await listed(db, "state, staleness, last_heard IS NOT NULL") == {"sites": state}

        assert await is_now("no worker", None, False)
        with Served(tmp_path / "log", worker=True):
            await eventually(lambda: is_now("running", 0, True))
        assert await is_now("no worker", 0, True)


async def test_others_learn_no_predicate_connector_or_column_that_is_not_theirs(admin, ana, source, tmp_path):
    await admin.execute(f"""{JOBS} {patients(source)}
        CREATE FOREIGN TABLE hidden WITH ({source("hidden")});
        CREATE ARCHIVE cold WITH (url = '{tmp_path}/cold') AS SELECT * FROM jobs;
        GRANT SELECT (id, name) ON patients TO ana; GRANT SELECT, INSERT ON jobs TO ana WHERE site = 'PIC'""")
    async with admin.producer("jobs", where="site = 'RAL'"), ana.producer("jobs", where="site = 'PIC'"):
        await eventually(lambda: admin.static("SELECT 1 FROM system.producers HAVING count(*) = 6"))
        seen = {
            "ana/node7": ("site = 'PIC'", None, ["id", "site"]),
            "hill": (None, None, ["id", "name"]),
            "west": (None, None, ["id"]),
        }
        assert await listed(ana, "predicate, connector, columns") == seen
        await admin.execute("GRANT SELECT ON jobs TO ana")
        assert await listed(ana, "predicate, connector, columns") == seen | {
            "loader": (None, None, ["id", "site"])
        }
    assert not len(await ana.static("FROM system.producers WHERE predicate LIKE '%hill%'"))
    assert {row["name"] for row in await ana.execute("SHOW LINEAGE")} == {
        "main.jobs",
        "main.patients",
        "hill",
        "west",
    }

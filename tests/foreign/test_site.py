import shutil
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import rowtide
from rowtide.mediation.inquiry import Inquiry
from tests.mediation.sources import tuples
from tests.serving import Served

BEDS = """
CREATE TABLE beds (id INT PRIMARY KEY, ward TEXT, cost DECIMAL(6, 2), since TIMESTAMPTZ, tags TEXT[]);
INSERT INTO beds VALUES (9, 'old', 1, NULL, NULL);
INSERT INTO beds VALUES (9, 'it''s ?', 2.5, '2026-03-01 10:00Z', ['a']), (10, 'north', NULL, NULL, NULL)
"""


@pytest.fixture
def here(tmp_path):
    with rowtide.connect(tmp_path / "here") as connection:
        yield connection


def reaching(url, table="beds"):
    token = ", token = 'env:ROWTIDE_TOKEN'" if str(url).startswith("http") else ""
    return f"connector = 'rowtide', url = '{url}', table = '{table}'{token}"


def sent(db, query):
    [row] = db.execute(f"EXPLAIN {query}")
    return row["how"]


def test_another_site_is_asked_for_just_what_the_query_needs(here, address):
    with rowtide.connect(address.url) as there:
        there.execute(BEDS)
        here.execute(f"CREATE FOREIGN TABLE beds WITH ({reaching(address.url)})")
        here.execute(
            f"CREATE FOREIGN TABLE past WITH ({reaching(address.url, 'main.beds')}, kind = 'history')"
        )
        assert list(here.static("FROM beds ORDER BY id")) == list(there.latest("FROM beds ORDER BY id"))
        assert tuples(here.static("SELECT count(*) FROM past WHERE id = 9")) == [(2,)]
        query = "SELECT id FROM beds WHERE ward = ? AND cost > ? AND since = ?"
        assert tuples(
            here.static(query, ["it's ?", Decimal("2.25"), datetime(2026, 3, 1, 10, tzinfo=UTC)])
        ) == [(9,)]
        assert sent(here, "SELECT ward FROM beds WHERE id > 9 LIMIT 5") == (
            'SELECT "id", "ward" FROM "main"."beds" WHERE "id" > 9 LIMIT 5'
        )

        there.execute("DROP TABLE beds; CREATE TABLE beds (ID TEXT); INSERT INTO beds VALUES ('9'), ('010')")
        query = "SELECT id FROM beds WHERE id > 9 LIMIT 1"
        assert (sent(here, query), tuples(here.static(query))) == ('SELECT "id" FROM "main"."beds"', [(10,)])
        with pytest.raises(rowtide.MissingSource, match="ward"):
            here.static("SELECT ward FROM beds")


def test_a_key_that_the_other_site_no_longer_keeps_is_not_relied_on(here, tmp_path):
    with rowtide.connect(folder := tmp_path / "there") as there:
        there.execute(BEDS)
        here.execute(f"CREATE FOREIGN TABLE beds (id INT PRIMARY KEY) WITH ({reaching(folder)})")
        assert len(here.static("FROM beds")) == 2
        there.execute("DROP TABLE beds; CREATE TABLE beds (id INT); INSERT INTO beds VALUES (9), (9)")
        with pytest.raises(rowtide.MissingSource, match=r"no longer keeps \(id\) unique"):
            here.static("FROM beds")


def test_a_warning_from_the_other_site_is_no_answer(here, local_url, monkeypatch):
    with rowtide.connect(local_url) as there:
        there.execute(BEDS)
    here.execute(f"CREATE FOREIGN TABLE beds WITH ({reaching(local_url)})")
    monkeypatch.setattr(Inquiry, "warnings", lambda inquiry: [] if inquiry.supplies else ["It is behind."])
    with pytest.raises(rowtide.MissingSource, match=r"has a warning\. It is behind"):
        here.static("FROM beds")


def test_a_site_that_names_itself_fails_by_name(local_url):
    with rowtide.connect(local_url) as db:
        db.execute("CREATE FOREIGN TABLE beds (id INT)")
        db.execute(f"CREATE PRODUCER itself FOR beds WITH ({reaching(local_url)})")
        with pytest.raises(rowtide.MissingSource, match=r"producer itself .* loop of sites"):
            db.static("FROM beds")


def test_sites_that_name_each_other_answer_unless_the_query_goes_round(server, tmp_path, monkeypatch):
    with (
        Served(tmp_path / "lake") as other,
        rowtide.connect(server.url) as hill,
        rowtide.connect(other.url, token=other.token) as lake,
    ):
        monkeypatch.setenv("LAKE_TOKEN", other.token)
        to_lake = reaching(other.url).replace("ROWTIDE_TOKEN", "LAKE_TOKEN")
        for db in (hill, lake):
            db.execute("CREATE FOREIGN TABLE beds (id INT)")
        lake.execute("CREATE TABLE own (id INT); INSERT INTO own VALUES (2)")
        lake.execute(f"CREATE PRODUCER own FOR beds WITH ({to_lake.replace('beds', 'own')}) WHERE id > 1")
        lake.execute(f"CREATE PRODUCER hill FOR beds WITH ({reaching(server.url)}) WHERE id <= 1")
        hill.execute(f"CREATE PRODUCER lake FOR beds WITH ({to_lake})")
        with pytest.raises(rowtide.MissingSource, match=r"producer lake .* producer hill .* loop of sites"):
            hill.static("FROM beds")
        assert tuples(hill.static("FROM beds WHERE id > 1")) == [(2,)]

        other.stop()
        with pytest.raises(rowtide.MissingSource, match=r"producer lake .* No answer from"):
            hill.static("FROM beds WHERE id > 1")


def test_the_other_site_sees_only_the_token_that_was_named(here, server, monkeypatch):
    monkeypatch.setenv("ANA_TOKEN", server.token_for("ana"))
    with rowtide.connect(server.url) as there:
        there.execute(f"{BEDS}; GRANT SELECT ON beds TO ana WHERE ward = 'north'")
    with pytest.raises(rowtide.Error, match="give token"):
        here.execute(
            f"CREATE FOREIGN TABLE beds WITH (connector = 'rowtide', url = '{server.url}', table = 'beds')"
        )
    here.execute(f"CREATE FOREIGN TABLE beds WITH ({reaching(server.url).replace('ROWTIDE_', 'ANA_')})")
    assert tuples(here.static("SELECT id FROM beds")) == [(10,)]


def test_a_folder_that_has_gone_is_down_and_is_not_made_again(tmp_path):
    with rowtide.connect(folder := tmp_path / "there") as there, rowtide.connect(tmp_path / "here") as here:
        there.execute(BEDS)
        here.execute(f"CREATE FOREIGN TABLE beds WITH ({reaching(folder)})")
    shutil.rmtree(folder)
    with rowtide.connect(tmp_path / "here") as here, pytest.raises(rowtide.MissingSource, match="no site in"):
        here.static("FROM beds")
    assert not folder.exists()


def test_the_token_file_of_the_asking_process_plays_no_part(here, tmp_path, monkeypatch):
    with rowtide.connect(tmp_path / "there") as there:
        there.execute(BEDS)
    monkeypatch.setenv("ROWTIDE_TOKEN_FILE", str(tmp_path / "missing"))
    here.execute(f"CREATE FOREIGN TABLE beds WITH ({reaching(tmp_path / 'there')})")
    assert tuples(here.static("SELECT count(*) FROM beds")) == [(2,)]

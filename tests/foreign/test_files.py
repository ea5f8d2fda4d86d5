import gzip
import io
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowtide
from rowtide.connectors import Column, Outage, Request
from rowtide.predicates import Predicate, Values
from rowtide_connectors.files import InputFile
from rowtide_connectors.foreign.files import FileTable, FileTableOptions
from tests.mediation.sources import tuples

ROWS = [(1, 1234.5, date(2024, 3, 25)), (2, None, date(2024, 2, 1))]
NUMBERS = count()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), content := io.BytesIO(), **options)
    return content.getvalue()


def avro():
    types = {"job_id": "long", "cost": ["null", "double"], "day": {"type": "int", "logicalType": "date"}}
    schema = {"type": "record", "name": "r", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    fastavro.writer(content := io.BytesIO(), schema, [dict(zip(types, row, strict=True)) for row in ROWS])
    return content.getvalue()


FILES = {
    "a.csv": b"Costs\n\nJob ID;cost;day\n1;1.234,5;25/03/2024\n2;N/A;01/02/2024\n",
    "a.json": b'[{"Job ID": 1, "cost": 1234.5, "day": "2024-03-25"}, {"job_id": 2, "DAY": "2024-02-01"}]',
    "a.jsonl.gz": gzip.compress(
        b'{"job_id":1,"cost":1234.5,"day":"25 Mar 2024"}\n{"job_id":2,"day":"2024-02-01"}'
    ),
    "a.xml": b'<a><j job-id="1"><cost>1234.5</cost><day>25.03.2024</day></j><j job-id="2"><day>1.2.2024</day></j></a>',
    "a.parquet": parquet(dict(zip(("Job ID", "cost", "day"), zip(*ROWS, strict=True), strict=True))),
    "a.avro": avro(),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with rowtide.connect(tmp_path_factory.mktemp("site")) as connection:
        yield connection


@pytest.fixture
def foreign(site):
    def create(path, columns="", options=""):
        name = f"t{next(NUMBERS)}"
        site.execute(
            f"CREATE FOREIGN TABLE {name} {columns} WITH (connector = 'file', path = '{path}'{options})"
        )
        return name

    return create


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def scan(path, name="id", sql_type="BIGINT", values=None):
    where = [Predicate.on(name, values)] if values else []
    return FileTable(FileTableOptions(path=path)).scan(Request([Column.from_sql(name, sql_type)], *where))


@pytest.mark.parametrize("name", FILES)
def test_a_file_has_the_rows_that_publishing_it_gives(site, foreign, tmp_path, name):
    table = foreign(path := written(tmp_path / name, FILES[name]))
    site.execute(f"CREATE TABLE {table}_copy (job_id BIGINT, cost DOUBLE, day DATE)")
    with InputFile(str(path)) as file:
        site.publish(f"{table}_copy", file)
    assert (
        tuples(site.static(f"FROM {table}")) == tuples(site.history(f"FROM {table}_copy ORDER BY 1")) == ROWS
    )
    narrow = foreign(path, "(no TEXT, DAY DATE)", ", column.no = 'Job ID'")
    assert tuples(site.static(f"SELECT no FROM {narrow} WHERE day < '2024-03-01'")) == [("2",)]


def test_a_folder_or_a_pattern_has_the_rows_of_its_files_as_they_are_now(site, foreign, tmp_path):
    for name, id in {
        "a.csv": 1,
        "b.txt": 2,
        "c.csv.part": 7,
        "_SUCCESS": 8,
        "x/y/d.csv": 3,
        ".old/e.csv": 9,
    }.items():
        written(tmp_path / name, f"id\n{id}\n")
    folder, pattern = foreign(tmp_path), foreign(tmp_path / "**/*.csv")
    written(tmp_path / "f.csv", "other,ID\nx,4\n")
    assert tuples(site.static(f"FROM {folder}")) == [(1,), (2,), (4,)]
    assert tuples(site.static(f"FROM {pattern}")) == [(1,), (4,), (3,)]


@pytest.mark.parametrize("name", ["a.csv", "", "*.csv"])
def test_with_no_file_the_source_is_down(site, foreign, tmp_path, name):
    file = written(tmp_path / "a.csv", "id\n1\n")
    table = foreign(tmp_path / name)
    file.write_text("")
    with pytest.raises(rowtide.MissingSource, match=r"a\.csv is empty"):
        site.static(f"FROM {table}")
    file.unlink()
    with pytest.raises(rowtide.MissingSource, match=r"(?i)no (such )?file"):
        site.static(f"FROM {table}")
    file.write_text("id\n")
    assert tuples(site.static(f"FROM {table}")) == []


@pytest.mark.parametrize(
    "content",
    ["id,nome\n1,a\n", '{"id": 1, "nome": "a"}', '<a><p id="1" nome="a"/></a>', parquet({"id": [1]})],
    ids=["csv", "json", "xml", "parquet"],
)
def test_a_column_that_has_vanished_is_null_only_if_it_is_optional(site, foreign, tmp_path, content):
    path = written(tmp_path / "data", "id,name\n1,a\n")
    strict, lenient = foreign(path), foreign(path, options=", optional = 'name'")
    written(path, content)
    for query in ("FROM {} LIMIT 1", "SELECT count(*) FROM {} WHERE name = 'a'"):
        with pytest.raises(rowtide.MissingSource, match="data has no column name"):
            site.static(query.format(strict))
    assert tuples(site.static(f"SELECT id FROM {strict}")) == [(1,)]
    assert tuples(site.static(f"SELECT name FROM {lenient}")) == [(None,)]


def test_a_key_that_comes_late_in_a_file_has_not_vanished(tmp_path):
    path = written(tmp_path / "a.jsonl", f'{{"note": "{"x" * 600_000}"}}\n' * 3 + '{"id": 1}\n')
    assert [row for batch in scan(path) for row in batch.rows] == [{}, {}, {}, {"id": 1}]


def test_a_bad_value_is_an_error_that_names_its_line(site, foreign, tmp_path):
    table = foreign(written(tmp_path / "a.xml", '<a>\n<p id="1"/>\n<p id="one"/></a>'), "(id INT)")
    with pytest.raises(rowtide.QueryError, match=r"a\.xml line 3: 'one'"):
        site.static(f"FROM {table}", allow_partial=True)


def test_mistakes_are_told_in_terms_of_options(foreign, tmp_path):
    with pytest.raises(rowtide.Error, match="give the whole path"):
        foreign("a.csv")
    with pytest.raises(rowtide.ConnectorError, match="date_order = 'dmy'"):
        foreign(written(tmp_path / "a.csv", "day\n01/02/2024\n"))
    written(tmp_path / "b.csv", "day,id\n01/02/2024,1\n")
    with pytest.raises(rowtide.ConnectorError, match=r"a\.csv has no column id"):
        foreign(tmp_path, options=", date_order = 'dmy'")


def test_a_file_that_is_written_to_meanwhile_gives_no_answer(tmp_path):
    old, new = (
        f"id,pad\n{f'{id},{pad}' * 30}" for id, pad in ((1, "x" * 99_999 + "\n"), (2, "y" * 99_999 + "\n"))
    )
    path = written(tmp_path / "a.csv", old)
    FileTable(FileTableOptions(path=path)).version()
    next(batches := scan(path))
    path.write_text(new)
    with pytest.raises(Outage, match="changed while"):
        next(batches)

    first = next(batches := scan(path))
    written(tmp_path / "draft", old).replace(path)
    assert [id for batch in (first, *batches) for id in batch.rows["id"].to_pylist()] == ["2"] * 30

    next(batches := scan(tmp_path))
    written(tmp_path / "b.csv", "id\n3\n")
    with pytest.raises(Outage, match="changed while"):
        list(batches)


def test_the_version_changes_whenever_a_file_does(tmp_path):
    table, versions = FileTable(FileTableOptions(path=tmp_path)), []
    for name, id in (("a.csv", 1), ("a.csv", 2), ("a.csv", 3), ("b.csv", 3)):
        written(tmp_path / name, f"id\n{id}\n")
        versions += [table.version(), table.version()]
    assert versions[::2] == versions[1::2]
    assert len(set(versions)) == 4


@pytest.mark.parametrize(
    ("sql_type", "values"),
    [
        ("BIGINT", [-5, 0, 7]),
        ("TEXT", ["Z", "a", "é"]),
        ("DOUBLE", [-1.5, 0.0, 2.5]),
        ("DECIMAL(5,2)", [Decimal("-1.50"), Decimal("0.25"), Decimal("3.00")]),
        ("DATE", [date(2024, 1, day) for day in (1, 2, 3)]),
        ("TIMESTAMP", [datetime(2024, 1, 1, hour) for hour in (1, 2, 3)]),
        ("TIMESTAMPTZ", [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3)]),
    ],
)
def test_parquet_reads_only_the_groups_that_may_match(tmp_path, sql_type, values):
    cells = pa.array([*values, None], Column.from_sql("x", sql_type).arrow_type)
    path = written(tmp_path / "a.parquet", parquet({"other": [[1]] * 4, "x": cells}, row_group_size=1))
    for wanted, numbers in (([values[1]], [2]), ([values[0], None], [1, 4])):
        assert [n for batch in scan(path, "x", sql_type, Values.of(wanted)) for n in batch.numbers] == numbers


def test_parquet_skips_no_row_that_its_statistics_misjudge(site, foreign, tmp_path):
    uuids = [f"{digit * 8}-0000-0000-0000-000000000000" for digit in "ABCD"]
    columns = {"id": [1, 2, 3, 4], "x": [1.0, math.nan, -0.0, None], "n": ["10", "11", "8", "9"], "u": uuids}
    path = written(tmp_path / "a.parquet", parquet(columns, row_group_size=2))
    table = foreign(path, "(id TEXT, x DOUBLE, n INT, u UUID)")
    conditions = {
        "x > 5": "2",
        "x <> 1": "23",
        "x = 0": "3",
        "x IS NULL": "4",
        "n > 10": "2",
        "id > '3'": "4",
    }
    for condition, ids in (conditions | {f"u = '{uuids[0].lower()}'": "1"}).items():
        assert "".join(row["id"] for row in site.static(f"SELECT id FROM {table} WHERE {condition}")) == ids


def test_parquet_does_not_read_other_columns(site, foreign, tmp_path):
    content = parquet({"id": [1], "note": ["intact"]}, compression=None, write_page_checksum=True)
    table = foreign(written(tmp_path / "a.parquet", content.replace(b"intact", b"broken", 1)))
    assert tuples(site.static(f"SELECT id FROM {table}")) == [(1,)]
    with pytest.raises(rowtide.MissingSource, match="damaged"):
        site.static(f"FROM {table}")

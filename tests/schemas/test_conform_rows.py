import time as clock
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from rowtide_schemas.codec import decode, encode
from rowtide_schemas.conform import conform
from rowtide_schemas.errors import Error, Fault
from rowtide_schemas.schema import Column, RecordSchema
from tests.schemas.samples import logical, of_avro, rows_of, table

ID = "354afe16-939a-4ea8-8e17-8bb0840b6886"
NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)
PACIFIC = ZoneInfo("America/Los_Angeles")
POINT = "STRUCT(x INT, y DOUBLE)"


def test_frames_from_duckdb_polars_and_pandas_give_the_same_rows():
    types = {"id": "UUID", "state": "ENUM('a')", "at_": "TIMESTAMPTZ", "n": "INT[]", "price": "DECIMAL(9,2)"}
    types |= {"tags": "MAP(TEXT, INT)", "point": POINT}
    values = [f"'{ID}'", "'a'", "'2030-01-31 12:00:00Z'", "[1, NULL]", "1.5", "MAP {'k': 1}", "{x: 1, y: 2}"]
    selected = ", ".join(
        f"{v}::{sql} AS {name}" for v, (name, sql) in zip(values, types.items(), strict=True)
    )
    source = duckdb.sql(f"SELECT {selected}").to_arrow_table()
    row = [ID, "a", NOON, [1, None], Decimal("1.50"), {"k": 1}, {"x": 1, "y": 2.0}]
    for frame in (source, pl.from_arrow(source), source.to_pandas(types_mapper=pd.ArrowDtype)):
        batch, faults = conform(pa.table(frame).to_batches()[0], table(**types))
        assert (rows_of(batch), faults) == ([dict(zip(types, row, strict=True))], [])


def test_a_pandas_frame_with_gaps_keeps_its_integers_and_categories():
    frame = pd.DataFrame({"n": [1, None], "state": pd.Categorical([None, "a"]), "at": [NOON, pd.NaT]})
    batch, _ = conform(pa.RecordBatch.from_pandas(frame), table(n="INT", state="ENUM('a')", at="TIMESTAMPTZ"))
    assert batch.to_pydict() == {"n": [1, None], "state": [None, "a"], "at": [NOON, None]}


def test_each_bad_row_gets_one_fault_and_the_rest_keep_their_order():
    schema = table(id="INT NOT NULL", site="TEXT")
    rows = [
        {"ID": 0},
        {"id": 1, "sight": "x"},
        {"id": 2, "Id": 2},
        {"site": 1.5},
        {"id": None},
        (5,),
        {"id": 6},
    ]
    batch, faults = conform(rows, schema)
    assert batch.to_pylist() == [{"id": 0, "site": None}, {"id": 6, "site": None}]
    assert [(fault.row, str(fault)) for fault in faults] == [
        (1, "column sight: does not exist. Did you mean site?"),
        (2, "column id: is given twice; names match in any case"),
        (3, "column id: is missing, and cannot be NULL"),
        (4, "column id: cannot be NULL"),
        (5, "(5,) is not a row; give a dict of column names and values"),
    ]


@pytest.mark.parametrize(
    ("names", "reason"), [(["id", "idd"], "Did you mean id?"), (["id", "ID"], "given twice")]
)
def test_a_wrong_arrow_column_spoils_every_row(names, reason):
    batch, faults = conform(pa.record_batch([[1, 2], [3, 4]], names=names), table(id="INT"))
    assert batch.num_rows == 0
    assert [reason in fault.reason for fault in faults] == [True, True]


def test_only_a_column_that_is_left_out_takes_its_default():
    constant = Column.from_sql("constant", "TEXT").with_default(pa.scalar("c"))
    schema = RecordSchema.build("t", "", [Column.from_sql("serial", "INT"), constant])
    computed = {"serial": lambda count: pa.array(range(count))}
    batch, _ = conform([{}, {"serial": None, "constant": None}, {"serial": 9}, {}], schema, computed)
    assert batch.to_pydict() == {"serial": [0, None, 9, 1], "constant": ["c", None, "c", "c"]}
    batch, _ = conform(pa.record_batch({"constant": [None, "x"]}), schema, computed)
    assert batch.to_pydict() == {"serial": [0, 1], "constant": [None, "x"]}


def test_a_nested_field_that_cannot_be_null_matters_only_where_its_struct_is_there():
    inner = {"type": "record", "name": "Inner", "fields": [{"name": "n", "type": "int"}]}
    rows = [{"s": None}, {"s": {"n": None}}, {"s": {"n": 1}}]
    for given_rows in (rows, pa.RecordBatch.from_pylist(rows)):
        batch, faults = conform(given_rows, of_avro(s=["null", inner]))
        assert (batch.to_pylist(), faults) == (rows[::2], [Fault(1, "s", "field n: cannot be NULL")])


def test_a_conformed_batch_is_what_reads_back_from_the_log():
    schema = of_avro(at=logical("long", "timestamp-millis"), tag={"type": "fixed", "name": "F", "size": 2})
    rows = [{"at": "1969-12-31 23:59:59.9999", "tag": b"ab"}, {"at": NOON, "tag": b"abc"}]
    batch, faults = conform(rows, schema)
    assert batch["at"].to_pylist() == [datetime(1969, 12, 31, 23, 59, 59, 999000, UTC)]
    assert [str(fault) for fault in faults] == ["column tag: b'abc' is not exactly 2 bytes long"]
    assert decode(encode(batch, schema, 1), schema) == (batch, [])


@pytest.fixture
def in_los_angeles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        clock.tzset()
        yield
    clock.tzset()


@pytest.mark.usefixtures("in_los_angeles")
@pytest.mark.parametrize("sql", ["TIMESTAMP", "TIMESTAMPTZ"])
def test_timestamps_do_not_shift_with_the_local_zone(sql):
    repeated = datetime(2021, 11, 7, 1, 30, tzinfo=PACIFIC)
    moments = [datetime(1967, 6, 1), datetime(2243, 6, 1), repeated, repeated.replace(fold=1)]
    schema = table(at=sql)
    batch, _ = conform([{"at": moment} for moment in moments], schema)
    decoded, _ = decode(encode(batch, schema, 1), schema)
    assert [moment.replace(tzinfo=None) for moment in decoded["at"].to_pylist()] == [
        *moments[:2],
        datetime(2021, 11, 7, 8, 30),
        datetime(2021, 11, 7, 9, 30),
    ]


@pytest.mark.parametrize(("sql", "unit"), [("TEXT", "x"), ("BLOB", b"x")])
def test_rows_that_overflow_a_column_are_refused_before_they_are_copied(sql, unit):
    schema = RecordSchema.build("t", None, [Column.from_sql("c", sql)])
    with pytest.raises(Error, match="more than 2 GB"):
        conform([{"c": unit * 1_100_000}] * 2000, schema)

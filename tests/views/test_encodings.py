"""Keys sort as DuckDB sorts, and rows come back as they went in."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from rowtide.views.groups import Groups
from rowtide.views.ordering import encode, keys_of
from rowtide.views.packing import pack, unpack
from rowtide.views.plan import Order
from rowtide.views.types import arrow_types

VALUES = {
    "BOOLEAN": "true, false",
    "TINYINT": "-128, -1, 0, 127",
    "UBIGINT": "0, 1, 18446744073709551615",
    "HUGEINT": "-170141183460469231731687303715884105, -1, 0, 18446744073709551616",
    "DECIMAL(4,2)": "-99.99, -0.01, 0, 2.56",
    "FLOAT": "'-inf', -1.5, '-0.0', 0, 1e-40, 'inf', 'nan', '-nan'",
    "DOUBLE": "'-inf', -1e300, -5e-324, '-0.0', 0, 5e-324, 'inf', 'nan'",
    "VARCHAR": "'', chr(0), chr(1), 'a', 'a' || chr(0), 'a' || chr(0) || 'b', 'ab', 'é'",
    "BLOB": r"'', '\x00', '\x00\x00', '\x00\xFF', '\xFF', '\xFF\xFF'",
    "UUID": "'00000000-0000-0000-0000-000000000001', '80000000-0000-0000-0000-000000000000'",
    "DATE": "'1969-12-31', '1970-01-01', '2243-01-01'",
    "TIME": "'00:00', '23:59:59.999999'",
    "TIMESTAMPTZ": "'1967-01-01', '2026-01-01 00:00:00.000001'",
    "INTERVAL": "'-1 day', '24 hours', '1 day', '30 days', '1 month', '31 days'",
    "INTEGER[]": "[], [NULL], [1], [1, NULL], [1, 2], [2]",
    "INTEGER[2]": "[1, 2], [1, NULL], [0, 3]",
    "VARCHAR[][]": "[], [[]], [[], []], [['']], [['a'], NULL], [['a', 'b']], [NULL]",
    "STRUCT(a VARCHAR, b INTEGER[])": "('', [2]), ('a', NULL), ('a', [1]), (NULL, NULL)",
    "MAP(VARCHAR, DOUBLE)": "MAP {}, MAP {'a': 1}, MAP {'a': NULL}, MAP {'a': 1, 'b': 2}",
}


@pytest.mark.parametrize("sql_type", VALUES)
def test_keys_rank_and_group_as_duckdb_does_and_rows_survive(defined, sql_type):
    orders = list(itertools.product((False, True), repeat=2))
    ranks = [
        f"dense_rank() OVER (ORDER BY v{' DESC' * down}{' NULLS FIRST' * first})" for down, first in orders
    ]
    listed = f"[NULL, {VALUES[sql_type]}, NULL]" if "[" in sql_type or "(" in sql_type else None
    rows = listed or "[NULL, " + ", ".join(f"({v})::{sql_type}" for v in VALUES[sql_type].split(", ")) + "]"
    answer = defined.duck.evaluate(f"SELECT v, {', '.join(ranks)} FROM unnest({rows}::{sql_type}[]) t(v)")
    # A slice, since what operators are given often is one.
    values = pa.concat_arrays([answer[0]] * 2).cast(arrow_types(defined.duck, [sql_type])[sql_type])[
        len(answer) :
    ]

    for (descending, nulls_first), expected in zip(orders, answer.columns[1:], strict=True):
        keys = encode(values, descending=descending, nulls_first=nulls_first).to_pylist()
        assert [sorted(set(keys)).index(key) + 1 for key in keys] == expected.to_pylist()
        assert not any(one.startswith(other) for one, other in itertools.permutations(set(keys), 2))
        assert all(key[0] != 0xFF for key in keys)
        order = Order(column="v", descending=descending, nulls_first=nulls_first)
        without_nulls = keys_of(pa.record_batch({"v": values.drop_null()}), [order], prefix=b"p")
        assert without_nulls.to_pylist() == [
            b"p" + k for k, v in zip(keys, values, strict=True) if v.is_valid
        ]

    rows = pa.record_batch({"v": values.take(np.arange(3000) % len(values)), "w": np.arange(3000) // 7 * 3})
    for names in (["v"], ["v", "w"], ["w", "v", "w"]):
        groups = Groups.by(rows, names)
        assert groups.keys.take(groups.numbers) == keys_of(rows, names)
        assert len(groups.keys.unique()) == len(groups.keys)

    columns = [values, pa.nulls(len(values)), pa.array(map(str, range(len(values)))), values]
    back = unpack(pack(columns, len(values))[1:], [column.type for column in columns])
    assert repr([column.to_pylist() for column in back]) == repr(
        [column[1:].to_pylist() for column in columns]
    )

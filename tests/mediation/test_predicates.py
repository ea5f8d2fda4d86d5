"""What is proved of conditions is held against what DuckDB makes of them."""

from decimal import Decimal
from random import Random

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from rowtide.predicates.constants import as_value_of
from rowtide.predicates.index import PredicateIndex
from rowtide.predicates.matching import matching
from rowtide.predicates.reading import predicate_of
from rowtide.predicates.writing import as_sql
from rowtide.sql.opening import open_duck
from rowtide.sql.parameters import NOT_PLAIN
from rowtide_schemas.schema import Column, RecordSchema
from tests.mediation.conditions import DOMAINS, random_condition, random_value

SCHEMA = RecordSchema.build("t", None, [Column.from_sql(name, domain[0]) for name, domain in DOMAINS.items()])


@pytest.fixture(scope="module")
def read():
    duck = open_duck(None, per_batch=True)
    yield lambda where: predicate_of(where, SCHEMA, duck)
    duck.close()


@pytest.mark.parametrize("columns", ["n", "s", "x", "b", "m", "dt", "ns", "nsb"])
def test_nothing_false_is_proved(read, columns):
    random = Random(columns)
    made = [{name: random_value(random, name) for name in DOMAINS} for _ in range(600)]
    rows = pa.RecordBatch.from_pylist(made, SCHEMA.arrow)
    oracle = duckdb.connect()
    oracle.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS FROM rows")

    def truth(where):
        return oracle.sql(f"SELECT ({where}) IS TRUE AS met FROM t").fetchnumpy()["met"]

    conditions = {}
    while len(conditions) < 60:
        where = random_condition(random, columns)
        try:
            conditions[where] = truth(where)
        except (duckdb.BinderException, duckdb.ConversionException):
            continue
    predicates = {where: read(where) for where in conditions}
    index, proofs = PredicateIndex(list(predicates.values())), 0
    for where, predicate in predicates.items():
        met, found = conditions[where], matching(predicate.plain, rows)
        assert (found >= met).all(), where
        assert not predicate.plain.is_exact or (found == met).all(), where
        assert (truth(as_sql(predicate.plain)) == found).all(), where
        others = list(predicates.items())
        assert index.overlapping(predicate) == [
            at for at, (_, other) in enumerate(others) if other.overlaps(predicate)
        ]
        for text, other in others:
            assert not predicate.implies(other) or (conditions[text] >= met).all(), (where, text)
            assert predicate.overlaps(other) or not np.any(conditions[text] & met), (where, text)
            proofs += met.any() and text != where and predicate.implies(other)
    assert proofs > 20


@pytest.mark.parametrize(
    ("query", "copy", "implies"),
    [
        ("n > 3", "n = 5", False),
        ("n = 5", "n > 3", True),
        ("5 > n", "n < 5", True),
        ("n = 5", "5 > n", False),
        ("n <= 5", "5 > n", False),
        ("n > 3", "n >= 4", True),
        ("x > 3", "x >= 4", False),
        ("n IN (1, 2)", "n = 1 OR n = 2 OR s = 'a'", True),
        ("n BETWEEN 1 AND 9", "n < 5 OR n >= 5", True),
        ("s = 'a'", "n < 5 OR n >= 5", False),
        ("n > 0 AND s > ''", "(n > 0 AND s < 'm') OR (n > -5 AND s >= 'm')", True),
        ("NOT n = 1", "n IS NOT NULL", True),
        ("n IS DISTINCT FROM 1", "n <> 1", False),
        ("s LIKE 'Bou%'", "s >= 'B' AND s < 'C'", True),
        ("s = 'ca'", "s = 'CA'", False),
        ("NOT b", "b = false", True),
        ("b IS NOT NULL", "b OR NOT b", True),
        ("d > '2026-01-01'", "d >= DATE '2026-01-02'", True),
        ("t > now() - INTERVAL 1 DAY", "t > '2020-01-01'", True),
        ("t < now() - INTERVAL 1 DAY", "t < '2999-01-01'", False),
        ("LOWER(s) = 'a' AND n > 1", "lower(s) = 'a'", True),
        ("lower(s) = 'A'", "lower(s) = 'a'", False),
    ],
)
def test_what_implies_what(read, query, copy, implies):
    assert read(query).implies(read(copy)) is implies


def test_a_condition_of_very_many_cases_is_widened_and_says_so(read):
    wide = read(" AND ".join(f"(n > {number} OR s < '{number}' OR x = {number})" for number in range(40)))
    assert not wide.is_exact
    assert read("n > 50").implies(wide) is False
    assert read("n > 50").overlaps(wide)


@pytest.mark.parametrize(
    "where",
    [
        "n = -5 AND s IN ('a', '7', '') and x BETWEEN 1 AND 99999999999999999",
        "n>=007 AND d < '2026-01-02' AND m = 1",
        "n = 'seven' AND d = 5 AND b = -1",
        "s = 'it''s'",
        "s = '$1' AND n = 1",
        "n = 1.5",
        "n = 1 /* ' */ AND x = 2 /* ' */",
    ],
)
def test_a_condition_that_shares_its_parse_means_what_it_does_alone(read, where):
    assert read(where) == read(f"({where})")


@pytest.mark.parametrize("number", ["1e999999999999", "1e-999999999999", "0e999999999999"])
def test_a_decimal_with_a_vast_exponent_is_never_spelt_out(number):
    assert [as_value_of(SCHEMA.find(name), Decimal(number)) for name in "xm"] == [NOT_PLAIN] * 2

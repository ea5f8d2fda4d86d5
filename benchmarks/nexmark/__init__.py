"""Nexmark's tables, events and queries: an auction site, after the Flink suite's description of it."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

QUERIES: dict[str, str] = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())

TABLES = """
CREATE TABLE person (
  id BIGINT, name TEXT, emailAddress TEXT, creditCard TEXT, city TEXT, state TEXT,
  dateTime TIMESTAMP, extra TEXT
) WITH (event_time = 'dateTime');
CREATE TABLE auction (
  id BIGINT, itemName TEXT, description TEXT, initialBid BIGINT, reserve BIGINT, dateTime TIMESTAMP,
  expires TIMESTAMP, seller BIGINT, category BIGINT, extra TEXT
) WITH (event_time = 'dateTime');
CREATE TABLE bid (
  auction BIGINT, bidder BIGINT, price BIGINT, channel TEXT, url TEXT, dateTime TIMESTAMP, extra TEXT
) WITH (event_time = 'dateTime');
CREATE TABLE side_input (key BIGINT PRIMARY KEY, value TEXT)
"""
SIDE_INPUT = pa.table({"key": range(10_000), "value": list(map(str, range(10_000)))})

WINDOW_CALL = re.compile(r"(hop|tumble|session)\((\w+)")
WINDOW_MACROS = """
CREATE MACRO hop(t, ts, slide, size) AS TABLE
  SELECT *, window_start + size AS window_end FROM (
    SELECT *, unnest(generate_series(time_bucket(slide, ts) - size + slide, ts, slide)) AS window_start
    FROM query_table(t));
CREATE MACRO tumble(t, ts, size) AS TABLE
  SELECT *, time_bucket(size, ts) AS window_start, window_start + size AS window_end FROM query_table(t);
CREATE MACRO session(t, ts, gap, who) AS TABLE
  SELECT *, max(ts) OVER (PARTITION BY who, window_start) + gap AS window_end FROM (
    SELECT *, max(opening) OVER (PARTITION BY who ORDER BY ts) AS window_start FROM (
      SELECT *, if(ts < lag(ts) OVER (PARTITION BY who ORDER BY ts) + gap, NULL, ts) AS opening
      FROM query_table(t)))
"""
"""Rowtide's windows for plain DuckDB, whose answers the queries are held to."""

_FIRST_ID = 1000
_START = 1_767_225_600_000_000
_ROUND = 50
_PLACES = {"person": range(1), "auction": range(1, 4), "bid": range(4, _ROUND)}
"""Each round of events is a person, three auctions, and then bids."""


def with_macros(sql: str) -> str:
    """The query as DuckDB takes it once it has `WINDOW_MACROS`."""
    return WINDOW_CALL.sub(r"\1('\2'", sql)


def events(first: int, count: int, per_second: int) -> dict[str, pa.RecordBatch]:
    """The events with these numbers, by table."""
    return {table: events_of(table, first, count, per_second) for table in _PLACES}


def events_of(table: str, first: int, count: int, per_second: int) -> pa.RecordBatch:
    """Those of the events with these numbers that belong in the table."""
    places, numbers = _PLACES[table], np.arange(first, first + count)
    maker = _Maker(np.random.default_rng([first, places.start]), 1_000_000 / per_second)
    make = {"person": maker.people, "auction": maker.auctions, "bid": maker.bids}[table]
    return make(numbers[np.isin(numbers % _ROUND, places)])


class _Maker:
    def __init__(self, chance: np.random.Generator, microseconds_apart: float) -> None:
        self._chance = chance
        self._apart = microseconds_apart

    def people(self, numbers: np.ndarray) -> pa.RecordBatch:
        count = len(numbers)
        columns = {
            "id": _FIRST_ID + numbers // _ROUND,
            "name": self._letters(count, 12),
            "emailAddress": _joined(self._letters(count, 7), "@", self._letters(count, 5), ".com"),
            "creditCard": pa.array(self._chance.integers(10**15, 10**16, count)).cast(pa.string()),
            "city": self._letters(count, 8),
            "state": self._chance.choice(["AZ", "CA", "ID", "OR", "WA", "WY"], count),
            "dateTime": self._times(numbers),
            "extra": self._letters(count, 120),
        }
        return pa.record_batch(columns)

    def auctions(self, numbers: np.ndarray) -> pa.RecordBatch:
        count, initial = len(numbers), self._prices(len(numbers))
        columns = {
            "id": _FIRST_ID + numbers // _ROUND * 3 + numbers % _ROUND - 1,
            "itemName": self._letters(count, 20),
            "description": self._letters(count, 100),
            "initialBid": initial,
            "reserve": initial + self._prices(count),
            "dateTime": self._times(numbers),
            "expires": self._times(numbers + self._chance.integers(1, 200 * _ROUND // 3, count)),
            "seller": self._recent(numbers // _ROUND, 1000, hot=0.75),
            "category": self._chance.integers(10, 15, count),
            "extra": self._letters(count, 320),
        }
        return pa.record_batch(columns)

    def bids(self, numbers: np.ndarray) -> pa.RecordBatch:
        count, chance = len(numbers), self._chance
        small = pa.array(chance.integers(0, 10_000, count)).cast(pa.string())
        is_large = chance.random(count) < 0.5
        large = pa.array(chance.choice(["Google", "Facebook", "Baidu", "Apple"], count))
        query = pc.if_else(~is_large & (chance.random(count) < 0.9), _joined("&channel_id=", small), "")
        folders = [part for _ in range(3) for part in (self._letters(count, 5), "/")]
        columns = {
            "auction": self._recent(numbers // _ROUND * 3 + 2, 100, hot=0.5),
            "bidder": self._recent(numbers // _ROUND, 1000, hot=0.75),
            "price": self._prices(count),
            "channel": pc.if_else(is_large, large, _joined("channel-", small)),
            "url": _joined("https://www.example.com/", *folders, "item.htm?query=1", query),
            "dateTime": self._times(numbers),
            "extra": self._letters(count, 68),
        }
        return pa.record_batch(columns)

    def _recent(self, newest: np.ndarray, active: int, *, hot: float) -> np.ndarray:
        """One of the last so many ids, or else the hot one, which moves every hundred."""
        any_active = newest - self._chance.integers(0, np.minimum(newest + 1, active))
        return _FIRST_ID + np.where(self._chance.random(len(newest)) < hot, newest // 100 * 100, any_active)

    def _prices(self, count: int) -> np.ndarray:
        return np.round(100 * 10 ** (6 * self._chance.random(count))).astype(np.int64)

    def _times(self, numbers: np.ndarray) -> pa.Array:
        return pa.array(_START + (numbers * self._apart).astype(np.int64), pa.timestamp("us"))

    def _letters(self, count: int, length: int) -> pa.Array:
        letters = self._chance.integers(ord("a"), ord("z") + 1, count * length, np.uint8)
        return pa.array(letters.view(f"S{length}")).cast(pa.string())


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")

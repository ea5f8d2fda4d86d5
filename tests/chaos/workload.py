"""The tables, views and sinks of a run, and what the views must hold, worked out in plain Python.

Each publisher sends ranges of integers to both tables. A tuple is (publisher, n).
"""

from collections import defaultdict

SLOTS, GROUPS = 8, 5
TABLES = ("events", "slots")
DEFINITIONS = f"""
CREATE TABLE events (publisher TEXT, n BIGINT, slot INT) WITH (partitions = 2);
CREATE TABLE slots (publisher TEXT, n BIGINT, slot INT, PRIMARY KEY (publisher, slot)) WITH (partitions = 2);

CREATE MATERIALIZED VIEW odd WITH (partitions = 1) AS SELECT publisher, n FROM events WHERE n % 2 = 1;
CREATE MATERIALIZED VIEW grouped WITH (partitions = 2) AS
    SELECT n % {GROUPS} AS remainder, count(*) AS tuples, sum(n) AS total FROM events GROUP BY 1;
CREATE MATERIALIZED VIEW newest WITH (partitions = 1) AS
    SELECT publisher, count(*) AS slots, sum(n) AS total, min(n) AS least FROM slots GROUP BY publisher;
CREATE MATERIALIZED VIEW joined WITH (partitions = 1) AS
    SELECT e.publisher, e.n FROM events e JOIN slots s ON e.publisher = s.publisher AND e.n = s.n;

CREATE SINK history WITH (connector = 'postgres', url = 'env:SINK_URL') AS SELECT * FROM events;
CREATE SINK replica WITH (connector = 'postgres', url = 'env:SINK_URL') AS SELECT * FROM slots;
"""

STREAMS = {
    "events": "SELECT publisher, n FROM history(events)",
    "slots": "SELECT publisher, n FROM history(slots)",
    "odd": "SELECT publisher, n FROM history(odd)",
}
"""Each gives every tuple once."""
STATES = {
    "latest": "SELECT publisher, slot, n FROM latest(slots)",
    "grouped": "SELECT remainder, tuples, total FROM grouped",
    "newest": "SELECT publisher, slots, total, least FROM newest",
    "joined": "SELECT publisher, n FROM joined",
}
"""Each is followed, as upserts and deletes."""
SINKS = {"events": "SELECT publisher, n FROM events", "latest": "SELECT publisher, slot, n FROM slots"}
"""In PostgreSQL, by what each must equal."""


def rows(publisher, numbers):
    return [{"publisher": publisher, "n": n, "slot": n % SLOTS} for n in numbers]


def answers(events, slots):
    """The rows of each query above, given the tables' tuples with each key's in order."""
    latest = {(publisher, n % SLOTS): n for publisher, n in slots}
    groups, held = defaultdict(list), defaultdict(list)
    for _, n in events:
        groups[n % GROUPS].append(n)
    for (publisher, _), n in latest.items():
        held[publisher].append(n)
    return {
        "events": events,
        "slots": slots,
        "odd": [(publisher, n) for publisher, n in events if n % 2],
        "latest": [(*key, n) for key, n in latest.items()],
        "grouped": [(remainder, len(each), sum(each)) for remainder, each in groups.items()],
        "newest": [(publisher, len(each), sum(each), min(each)) for publisher, each in held.items()],
        "joined": [(publisher, n) for publisher, n in events if latest.get((publisher, n % SLOTS)) == n],
    }

"""Random conditions and rows over few values, so that they often meet at their edges."""

from datetime import UTC, date, datetime
from decimal import Decimal

DOMAINS = {
    "n": ("BIGINT", [-1, 0, 1, 2, 3, 5], ["-1", "0", "1", "2", "3", "4", "5", "2.5", "'2'", "1 + 1"]),
    "s": ("TEXT", ["", "a", "A", "ab", "b", "é"], ["''", "'a'", "'A'", "'ab'", "'b'", "'c'", "'é'"]),
    "x": (
        "DOUBLE",
        [-0.0, 0.1, 1.0, 2.5, float("inf"), float("nan")],
        ["0", "0.1", "1", "2.5", "1e0", "'nan'"],
    ),
    "b": ("BOOLEAN", [False, True], ["false", "true"]),
    "m": (
        "DECIMAL(4, 1)",
        [Decimal(text) for text in ("0.0", "0.5", "1.0")],
        ["0", "0.5", "0.55", "1.0", "5000"],
    ),
    "d": (
        "DATE",
        [date(2026, 1, day) for day in (1, 2, 3)],
        ["'2026-01-01'", "DATE '2026-01-02'", "'2026-01-03'", "TIMESTAMP '2026-01-02 12:00'"],
    ),
    "t": (
        "TIMESTAMPTZ",
        [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (0, 10, 12)],
        ["'2026-01-01'", "'2026-01-01 12:00:00+02'", "TIMESTAMP '2026-01-01 12:00'", "DATE '2026-01-01'"],
    ),
}


def random_value(random, column):
    return None if random.random() < 0.2 else random.choice(DOMAINS[column][1])


def random_condition(random, columns, depth=2, prefix=""):
    if depth and random.random() < 0.6:
        first, second = (random_condition(random, columns, depth - 1, prefix) for _ in range(2))
        return random.choice([f"({first} AND {second})", f"({first} OR {second})", f"(NOT {first})"])
    column = random.choice(columns)
    name, constants = prefix + column, DOMAINS[column][2]
    one, other = (random.choice(constants) if random.random() < 0.95 else "NULL" for _ in range(2))
    sign, no = random.choice(["=", "=", "<>", "<", "<=", ">", ">="]), random.choice(["", "NOT "])
    forms = [f"{name} {sign} {one}"] * 3 + [
        f"{one} {sign} {name}",
        f"{name} IS {no}NULL",
        f"{name} {no}IN ({one}, {other})",
        f"{name} {no}BETWEEN {one} AND {other}",
        f"{name} IS {no}DISTINCT FROM {one}",
    ]
    forms += {
        "n": [f"{name} % 2 = 0", f"coalesce({name}, 1) = 1"],
        "s": [f"{name} {no}LIKE 'a%'", f"{name} LIKE '_b'", f"lower({name}) = 'a'"],
        "b": [name, f"{name} IS {no}TRUE"],
    }.get(column, [])
    return f"({random.choice(forms)})"

"""Picking winners from arrays agrees with comparing stamps one by one."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rowtide.latest.winners import Contender, Winners

WORDS = st.sampled_from([b"\0\0\0\0", b"\0\0\0\1", b"\x80\0\0\0", b"\xff\xff\xff\xff"])
STAMPS = st.lists(WORDS, min_size=7, max_size=9).map(b"".join)
KEYS = st.sampled_from([b"", b"a", b"b", b"ab"])


@settings(deadline=None, derandomize=True)
@given(st.lists(st.lists(st.tuples(KEYS, STAMPS), max_size=8), min_size=1, max_size=3))
def test_each_keys_greatest_stamp_wins(parts):
    parts = [[Contender(key, stamp, key + stamp, None) for key, stamp in part] for part in parts]
    rows = [row for part in parts for row in part]
    expected = sorted({row.key: row for row in sorted(rows)}.values())
    assert sorted(Winners.of(rows).best().rows()) == expected
    assert sorted(Winners.merge([*map(Winners.of, parts)]).rows()) == expected

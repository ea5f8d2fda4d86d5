"""The page of guarantees names tests that exist, and every kind of fault."""

import re
from pathlib import Path

from tests.chaos.faults import FAULTS
from tests.manual import PAGES

TESTS = Path(__file__).parents[1]
PAGE = PAGES["guarantees"].read_text()


def test_each_guarantee_names_tests_that_exist():
    _, _, *guarantees = re.findall(r"^\|.*", PAGE.partition("\n## ")[0], re.MULTILINE)
    assert guarantees
    assert [row for row in guarantees if "::" not in row] == []
    named = re.findall(r"`(\S+)::(\S+)`", PAGE)
    assert [name for file, name in named if f"def {name}(" not in (TESTS / file).read_text()] == []


def test_every_kind_of_fault_is_described():
    assert [kind for kinds in FAULTS.values() for kind in kinds if f"`{kind}`" not in PAGE] == []

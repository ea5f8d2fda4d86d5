"""Expressions, DIDs, paths and checksums: published vectors, and random text."""

import json
import os
import posixpath
import re
from collections import Counter, defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from random import Random

import pytest

from rowtide.errors import AlreadyExists, InputError, NotFound
from rowtide.settings import parse_size
from rowtide_agents.data import expressions
from rowtide_agents.data.checksums import digest_of
from rowtide_agents.data.names import check_did
from rowtide_agents.data.operations import OPERATIONS
from rowtide_agents.data.paths import IDENTITY, NAMINGS, physical_path, rivals, stored_path
from rowtide_agents.data.values import end_of
from tests.data.invariants import refused
from tests.data.rig import on_both_catalogs
from tests.support import require

seeded = pytest.mark.parametrize("seed", range(int(os.environ.get("ROWTIDE_TEST_SEEDS", "1"))))


def vectors(name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    require(path.exists(), f"../shared/data/{name}")
    return json.loads(path.read_text())


def texts(seed, pieces, count, longest):
    random = Random(seed)
    return ["".join(random.choices(pieces, k=random.randrange(longest))) for _ in range(count)]


def test_expressions_choose_what_the_vectors_say(rig):
    def outcome(expression):
        try:
            return [each.rse for each in rig.list_rses(expression)]
        except (InputError, NotFound) as error:
            return "syntax" if isinstance(error, InputError) else "empty"

    given = vectors("rse-expressions.json")
    for name, attributes in given["rses"].items():
        rig.add_rse(name, str(rig.folder / name), attributes=attributes)
    expected = {case["expr"]: case.get("why", case["expect"]) for case in given["cases"]}
    assert {expression: outcome(expression) for expression in expected} == expected


def test_a_stores_own_fields_are_attributes(rig):
    rig.store("A", type="tape")
    rig.store("B")
    rig.update_rse("B", can_write=False)
    for expression, name in {"rse_type=TAPE": "A", "rse=B": "B", "availability_write=False": "B"}.items():
        assert [each.rse for each in rig.list_rses(expression)] == [name]
    with refused(rig, InputError, "has by itself"):
        rig.update_rse("A", attributes={"rse_type": "DISK"})
    with refused(rig, InputError, "attributes.tier"):
        rig.update_rse("A", attributes={"tier": 10**5000})


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("", "ends at position 1"),
        ("tier=1 & cloud=UK", "has ' ' at position 7.*no spaces"),
        ("MWT2|", "ends at position 6"),
        ("\\MWT2", "at position 1"),
        ("(MWT2", r"ends at position 6.*or \)"),
        ("MWT2)|(LAB3", r"has '\)' at position 5"),
        ("(MWT2)(LAB3)", "at position 7"),
        ("tier>=1", "position 6.*There is no >="),
        ("tier!=1", "position 5.*For 'not'"),
        ("MoUShare>2.4", "position 11.*no dot"),
        ("RAL*", "position 4.*no wildcards"),
        ("()", "position 2"),
    ],
)
def test_a_syntax_error_names_its_position(expression, words):
    with pytest.raises(InputError, match=words):
        expressions.parse(expression)


@seeded
def test_random_expressions_are_taken_exactly_if_the_grammar_allows(seed):
    operand = re.compile(r"\*|[\w.-]+[=<>][\w-]+|[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", re.ASCII)

    def is_grammatical(text):
        if inner := re.search(r"(?<![^(|&\\])\(([^()]*)\)(?![^)|&\\])", text):
            return is_grammatical(inner[1]) and is_grammatical(
                f"{text[: inner.start()]}*{text[inner.end() :]}"
            )
        return all(map(operand.fullmatch, re.split(r"[|&\\]", text)))

    taken = 0
    for text in texts(seed, [*"()()|&\\*=<._- \né\0", "(a)", "a", "a", "k=1", "k>0", "|b"], 8000, 8):
        if is_grammatical(text):
            taken += expressions.parse(text)({"a": "true", "k": "1"}) in (True, False)
        else:
            with pytest.raises(InputError) as caught:
                expressions.parse(text)
            assert 1 <= int(re.search(r"position (\d+)", str(caught.value))[1]) <= len(text) + 1
    assert taken > 200


def test_paths_are_what_the_vectors_say():
    for case in vectors("physical-paths.json")["cases"]:
        did = check_did(f"{case['scope']}:{case['name']}")
        assert (physical_path(did), physical_path(did, IDENTITY)) == (case["expect"], case["identity"])


def test_adler32_is_eight_lower_case_digits():
    sums = {
        b"": "00000001",
        b"a": "00620062",
        b"abc": "024d0127",
        b"hello world": "1a0b045d",
        bytes(1000): "03e80001",
    }
    assert {content: digest_of([content[:2], content[2:]]).adler32 for content in sums} == sums


def test_with_no_colon_the_scope_is_taken_from_the_name():
    assert check_did("run13.raw.1") == "run13:run13.raw.1"
    assert check_did("user.ana.notes") == "user.ana:user.ana.notes"
    for text in (
        "raw",
        "user.ana",
        "a:b:c",
        ":a",
        "a:",
        "a:b\n",
        "s:../x",
        "s:a/../../x",
        "user..:x",
        ".rowtide:x",
    ):
        with pytest.raises(InputError):
            check_did(text)


@seeded
def test_no_name_that_is_taken_leaves_its_store_and_each_that_shares_a_path_is_a_known_rival(seed):
    scopes = ["", "s:", "user:", "user.a:", "user.a.a:", "user.", "group:"]
    names = texts(seed, [*"aaaa///.:\\ \0\né~", "..", "/a", "%2e"], 3000, 6)
    by_path = defaultdict(set)
    for scope, name in product(scopes, names):
        with suppress(InputError):
            did = check_did(scope + name)
            for naming in NAMINGS:
                by_path[naming, stored_path(did, naming)].add(did)
    assert sum(len(dids) > 1 for dids in by_path.values()) > 10
    for (_, path), dids in by_path.items():
        assert posixpath.normpath(f"/root/{path}") == f"/root/{path}"
        assert re.fullmatch(r"\w[\w./-]*", path, re.ASCII)
        assert all(dids - {did} <= rivals(did) for did in dids)


def test_a_name_with_anothers_path_is_refused(rig):
    rig.store("A")
    for scope in ("user", "user.ana"):
        rig.add_scope(scope)
    rig.upload("user.ana:x", "A")
    for did in ("user:ana/x", "user.ana:/x"):
        with refused(rig, AlreadyExists, "same path in a store as user.ana:x"):
            rig.upload(did, "A")


@seeded
@on_both_catalogs
def test_random_patterns_and_conditions_find_the_right_names_or_are_refused(rig, seed):
    labels = {"s:a": "a%", "s:a_b": "a_b", "s:a.b": "a[b]", "s:A/b": "a\\b", "s:ab": "A'b", "s:b": "axb"}
    for did, label in labels.items():
        rig.add_dataset(did, metadata={"label": label, "n": len(did), "t": "2026-01-01"})
    for name in texts(seed, "ab_.**?/A", 60, 5):
        assert [each.did for each in rig.search(f"s:{name}")] == sorted(
            did for did in labels if fnmatchcase(did, f"s:{name or '*'}")
        )
    for value in texts(seed, "aab_%[]\\'***?", 60, 5):
        pattern = re.escape(value).replace(r"\*", ".*").replace(r"\?", ".")
        found = {each.did for each in rig.search(where=[f"label={value}"])}
        assert found == {did for did, label in labels.items() if re.fullmatch(pattern, label)}
    keys, random = ["n", "t", "label", "bytes", "type", "created_at", "md5", "events", "", "é"], Random(seed)
    values = [
        "1",
        "9" * 25,
        "e",
        "e999",
        "-",
        ".",
        "EB",
        "0001-01-01",
        "9999-12-31",
        "T23:59+09",
        "*",
        "\0",
        "\ud800",
        "'",
    ]
    for value in texts(seed, values, 150, 4):
        with suppress(InputError):
            condition = random.choice(keys) + random.choice(["=", "!=", "<", ">=", "", "=="]) + value
            assert {each.did for each in rig.search(where=[condition])} <= labels.keys()
        with suppress(InputError, NotFound):
            assert {each.did for each in rig.search(value)} <= labels.keys()


def test_a_size_is_exact():
    sizes = {
        "8.2MB": 8_200_000,
        "4.1 gb": 4_100_000_000,
        "1.5KiB": 1536,
        "1.000000000000000001EB": 10**18 + 1,
    }
    assert {text: parse_size(text) for text in sizes} == sizes


@seeded
def test_random_sizes_and_lifetimes_are_taken_or_refused(rig, seed):
    pieces = [*"0199..  -e_,\0٣\u212aıbBdiMm", "9" * 19, "GB", "days", "forever", "nan", "P1D"]
    taken = Counter()
    for text in texts(seed, pieces, 3000, 4):
        with suppress(InputError):
            taken["size"] += OPERATIONS["set_quota"].bind("ana", "A", text).limit >= 0
        with suppress(InputError):
            end_of(OPERATIONS["set_lifetime"].bind("s:d", text).lifetime, rig.now)
            taken["lifetime"] += 1
    assert min(taken["size"], taken["lifetime"]) > 20

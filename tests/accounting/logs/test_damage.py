"""Files as they are really saved, cut off, mangled, or not logs at all."""

import bz2
import gzip
import random

import pytest

from tests.accounting.logs.helpers import (
    SLURM,
    SWF_HEADER,
    listing,
    pbs,
    records,
    sacct,
    some,
    step,
    swf,
    usage,
)

LOGS = {
    "pbs": pbs("1.srv", R_nodes="1:ppn=2:gpus=1", R_mem="2gb")
    + pbs("2.srv", "Q")
    + pbs("3.srv", exec_host="n1/0-11", used_walltime="11:57:51"),
    "sacct": sacct(
        {"NodeList": "n[1-3]", "ReqMem": "3Gc", "AllocTRES": "cpu=8,gres/gpu=12"},
        {"JobID": "7.0"},
        {"JobID": "8", "AllocTRES": "cpu=128,gres/gpu=12"},
    ),
    "swf": SWF_HEADER + swf(1) + swf(2, run=12345, processors=128),
    "loadleveler": listing(step(0), step(1)),
    "xml": records(usage(1, '<Memory storageUnit="MB">12</Memory>'), usage(2)),
}
FIGURES = ("run_id", "user_name", "project", "processors", "wall_seconds", "gpus", "memory_bytes", "ended_at")
FIGURES += ("hold_id",)
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "trailing blanks": lambda text: text.replace("\n", "  \n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "latin-1": lambda text: text.replace("relax", "d\xe9tente").encode("latin-1"),
}


def figures(found):
    return [some(job, *FIGURES) for job in found.jobs]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", LOGS)
def test_however_it_is_saved(read, kind, saving):
    clean, saved = figures(read(LOGS[kind])), read(SAVINGS[saving](LOGS[kind]))
    assert (len(clean), figures(saved), saved.bad, saved.refusals) == (2, clean, [], [])


def test_an_export_that_has_been_through_a_spreadsheet(read):
    row = {"JobName": '"a;""b"""', "End": "2024/03/05 11:00:00", "State": "Completed"}
    header, line = sacct(row, delimiter=";").splitlines()
    found = read(f"Usage in March\n\n{header.upper()}\n;;;;;;;;;;\n{line}\n")
    assert (figures(found), found.job["job_name"]) == (figures(read(sacct({}))), 'a;"b"')


def test_a_header_may_be_quoted_spaced_and_in_any_order(read):
    header, line = (
        ['""', *(f'"{cell}"' for cell in each.split("|")[::-1])] for each in sacct({}).splitlines()
    )
    found = read(f"March{'|' * 11}\n{'|'.join(header).replace('JobID', 'Job ID')}\n{'|'.join(line)}\n")
    assert (figures(found), found.bad) == (figures(read(sacct({}))), [])


@pytest.mark.parametrize("column", ["JobName", "Comment"])
@pytest.mark.parametrize("header", [False, True])
def test_a_line_break_forges_no_row_without_the_export_s_delimiter(read, column, header):
    forged = sacct({"JobID": "99", "Account": "art"}, header=header)
    found = read(sacct({column: f"x\n{forged}y"}, {"JobID": "8"}, delimiter="~^%!@+=:"))
    whole = ["7"] if column == "Comment" else []
    assert [some(job, "job_id", "project") for job in found.jobs] == [
        (each, "physics") for each in [*whole, "8"]
    ]
    assert any(b"|art|" in each.content for each in found.bad)


def test_xml_may_be_utf_16(read):
    assert figures(read(LOGS["xml"].encode("utf-16"))) == figures(read(LOGS["xml"]))


ENDINGS = {
    "sacct ending in a number": sacct({}, {"JobID": "8", "AllocCPUS": "128"}),
    "sacct ending in a hold": sacct({"AdminComment": "rowtide-hold=h123"}),
    "torque ending in an account": pbs(account=None).replace("\n", " account=physics\n"),
    "pbs ending in a mapped attribute": pbs().replace("\n", " resources_used.width=64\n"),
}


@pytest.mark.parametrize("kind", [*LOGS, *ENDINGS])
def test_a_file_cut_at_any_byte_gives_no_wrong_figure(read, kind):
    text, mapping = (
        (LOGS | ENDINGS)[kind],
        {"processors": "resources_used.width"} if "mapped" in kind else None,
    )
    whole = figures(read(text, mapping=mapping))
    assert whole
    for end in range(len(text) // 2, len(text)):
        found = figures(read(text[:end], mapping=mapping))
        assert found == whole[: len(found)], text[:end]


@pytest.mark.parametrize(
    "text", [pbs(), swf(), sacct({"Comment": "x"}), sacct({}).replace("\n", "|\n"), usage()]
)
def test_a_last_line_that_is_plainly_whole_needs_no_end(read, text):
    assert read(text.rstrip()).job["wall_seconds"] in (100, 3600)


def test_a_line_that_is_too_long_is_skipped(read):
    found = read(pbs("1") + "x" * 3 * 2**20 + "\n" + pbs("2"))
    assert [job["source_line"] for job in found.jobs] == [1, 3]
    assert [(each.number, each.reason) for each in found.bad] == [(2, "it is longer than 1 MB")]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("Dear diary\n" * 5000, {}, "is not a log of PBS"),
        (random.Random(1).randbytes(50_000), {"format": "swf"}, "is not an SWF trace"),
        ("Dear diary\n" * 5000 + pbs(), {}, "is not a log of PBS"),
        (pbs() + "Dear diary\n" * 5000, {}, "Hardly any of"),
        (pbs(), {"format": "sacct"}, "It looks like --format pbs"),
        (pbs().encode("utf-16"), {}, "Save it as UTF-8"),
        (gzip.compress(pbs().encode() * 99)[:-9], {}, "cut short or damaged"),
        (b"PK\x03\x04rest", {}, "Unpack it"),
        ("<html><body>Not found</body></html>", {}, "has no UsageRecord"),
        (sacct({}, header=False), {}, "--columns"),
        (sacct({}, header=False), {"columns": ",".join(list(SLURM)[:-1])}, "whose lines have 11 fields"),
        (sacct({"End": None}), {}, "has no column End"),
        (sacct({}, delimiter="   "), {}, "--parsable2"),
    ],
    ids=range(13),
)
def test_what_is_not_the_format_is_refused_once(read, content, settings, message):
    assert message in read(content, **settings).refusal


@pytest.mark.parametrize(("content", "others"), [("", 0), ("\n \n", 2), ("<UsageRecords/>", 0)])
def test_an_empty_log_is_no_mistake(read, content, others):
    assert read(content) == ([], others, [], [])


SPLINTERS = [
    *b"|;=:\"'[]-+,./*<>&# \n\r\t\0\xff",
    b"9" * 30,
    b"9" * 5000,
    b"-1",
    b"0",
    b"1e9",
    "٣²".encode(),
    b"[1-99999999]" * 9,
]
SPLINTERS += [
    b" a=" * 3000,
    b'="' * 3000,
    b"|" * 3000,
    b"<a>" * 3000,
    b"1:" * 3000,
    b" " * 3000,
    b"999999999999",
]


def mangled(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at, other = chance.randrange(len(content)), chance.randrange(len(content))
        splinter = chance.choice(
            [chance.choice(SPLINTERS)] * 3 + [content[other : other + chance.randrange(80)], b""]
        )
        content[at : at + chance.choice([0, 1, 1, 9])] = (
            bytes([splinter]) if isinstance(splinter, int) else splinter
        )
    return bytes(content)


@pytest.mark.parametrize("kind", LOGS)
def test_fuzzing_finds_no_crash_or_hang_and_every_line_is_counted(read, kind):
    chance, outcomes = random.Random(kind), set()
    mapping = {"nodes": "Resource_List.mem / processors + AllocCPUS * Step Total Time"}
    for _ in range(400):
        content = mangled(LOGS[kind].encode(), chance)
        found = read(content, format=chance.choice([kind, None]), mapping=chance.choice([None, mapping]))
        outcomes |= {name for name in ("jobs", "bad") if getattr(found, name)}
        assert all(job["processors"] >= 0 and job["wall_seconds"] >= 0 for job in found.jobs)
        if kind in ("pbs", "sacct", "swf") and not found.refusals:
            assert len(found.jobs) + found.others + len(found.bad) == len(content.splitlines())
    assert outcomes == {"jobs", "bad"}

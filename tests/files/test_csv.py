import csv
import io
from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rowtide.errors import InputError
from rowtide_connectors.files import column_name

CLEAN = 'job_id,site,cost,day\n1,Zürich,1.5,2024-01-02\n2,"RAL, Didcot",,2024-03-25\n'
TABLE = {"job_id": "BIGINT", "site": "VARCHAR", "cost": "DOUBLE", "day": "DATE"}
ROWS = [
    {"job_id": 1, "site": "Zürich", "cost": 1.5, "day": date(2024, 1, 2)},
    {"job_id": 2, "site": "RAL, Didcot", "cost": None, "day": date(2024, 3, 25)},
]
SEMICOLONS = "job_id;site;cost;day\n1;Zürich;1,5;2024-01-02\n2;RAL, Didcot;;2024-03-25\n"
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)

# Each way of saving the rows, and the lines on which they then stand.
SAVED = {
    "clean": (CLEAN, [2, 3]),
    "bom": ("\ufeff" + CLEAN, [2, 3]),
    "crlf": (CLEAN.replace("\n", "\r\n"), [2, 3]),
    "cr": (CLEAN.replace("\n", "\r"), [2, 3]),
    "no final newline": (CLEAN.strip(), [2, 3]),
    "semicolons": (SEMICOLONS, [2, 3]),
    "tabs": (SEMICOLONS.replace(";", "\t"), [2, 3]),
    "bars": (SEMICOLONS.replace(";", "|"), [2, 3]),
    "sep line": ("sep=~\n" + SEMICOLONS.replace(";", "~"), [3, 4]),
    "padding": (HEADER + ' 1 , Zürich\t, 1.5 ,2024-01-02 \n2, "RAL, Didcot" , , 2024-03-25\n', [2, 3]),
    "all quoted": (HEADER + '"1","Zürich"," 1.5","2024-01-02"\n"2","RAL, Didcot","","2024-03-25"\n', [2, 3]),
    "header in words": (" Job ID ,site ,cost,day\n" + FIRST + SECOND, [2, 3]),
    "commented header": ("# " + CLEAN, [2, 3]),
    "empty line": (HEADER + FIRST + "\n" + SECOND, [2, 4]),
    "empty rows": ("\n" + HEADER + ",,,\n" + FIRST + "  \n" + SECOND + ",,,\n\n", [4, 6]),
    "empty last columns": (CLEAN.replace("\n", ",,\n"), [2, 3]),
    "separator ends each row": (HEADER + (FIRST + SECOND).replace("\n", ",\n"), [2, 3]),
    "empty first column": ("," + HEADER + "," + FIRST + "," + SECOND, [2, 3]),
    "title": ("Jobs\n" + CLEAN, [3, 4]),
    "title with a comma": ("Jobs, by site\n\n" + SEMICOLONS, [4, 5]),
    "spreadsheet title": ("Jobs,,,\nExported:,2024-05-01,,\n,,,\n" + CLEAN, [5, 6]),
    "grouped headings": ("Who,,What,\n" + CLEAN, [3, 4]),
    "many comments": ("# From the farm\n" * 150 + CLEAN, [152, 153]),
    "comments": ("# From the farm\n# a, b, c, d\n" + CLEAN, [4, 5]),
}


@pytest.mark.parametrize("table", [None, TABLE], ids=["inferred", "existing"])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_rows(read, way, table):
    text, lines = SAVED[way]
    outcome = read(text, table=table)
    assert (outcome.types, outcome.rows, outcome.numbers) == (TABLE, ROWS, lines)
    assert not outcome.unreadable


def test_headers_match_a_table_in_any_case_and_order(read):
    assert read("DAY,Job Id\n2024-01-02,1\n", table=TABLE).rows == [{**ROWS[0], "site": None, "cost": None}]


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("Job ID", "job_id"),
        ("userId", "userId"),
        ("2nd", "_2nd"),
        ("Cost (EUR)", "cost_eur"),
        ("Größe", "grosse"),
        ("Город", "gorod"),
        ("%", "percent_sign"),
    ],
)
def test_a_header_maps_to_a_usable_name_that_maps_to_itself(header, name):
    assert column_name(header) == name
    assert column_name(name) == name


def test_headers_that_name_one_column_are_refused(read):
    with pytest.raises(InputError, match="line 1: 'Job ID' and 'JOB_ID' both name the column"):
        read("Job ID,JOB_ID\n1,2\n")


def test_a_file_without_a_header_is_refused(read):
    with pytest.raises(InputError, match="line 1 starts with '1', not a column name"):
        read(FIRST + SECOND)


def test_a_column_without_a_heading_keeps_its_values(read):
    assert read(",site\nx,RAL\ny,7\n").rows == [
        {"column_1": "x", "site": "RAL"},
        {"column_1": "y", "site": "7"},
    ]


def test_a_single_column_is_not_split(read):
    assert read("tags\na|b\nc|d\n")["tags"] == ["a|b", "c|d"]


def test_a_row_does_not_pass_for_a_header_that_is_too_short(read):
    outcome = read("name,city\nSmith, John,Paris\nDoe, Jane,Rome\n")
    assert list(outcome.types) == ["name", "city"]
    assert [each.number for each in outcome.unreadable] == [2, 3]


def test_the_delimiter_option_wins(read):
    assert read("a:b,c\n1:2,3\n", delimiter=":", table={"a": "INT", "b_c": "TEXT"})["b_c"] == ["2,3"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("9,RAL", "it has 2 fields, but the header on line 1 has 4"),
        ("9,RAL, Didcot,1.5,", "it has 5 fields, but the header on line 1 has 4; quote any value"),
        ('9,"RAL" Didcot,1.5,', "text follows a closing quote"),
        (HEADER.strip(), "it repeats the header"),
    ],
)
def test_a_bad_row_is_set_aside_with_its_line_and_bytes(read, line, reason):
    outcome = read(HEADER + FIRST + line + "\n" + SECOND)
    assert (outcome.rows, outcome.numbers) == (ROWS, [2, 4])
    [bad] = outcome.unreadable
    assert (bad.number, bad.content) == (3, line.encode())
    assert reason in bad.reason


def test_a_row_of_totals_is_not_taken_for_data(read):
    outcome = read(CLEAN + "Total,,1.5,\n")
    assert outcome.rows == ROWS
    assert [(each.number, each.content) for each in outcome.unreadable] == [(4, b"Total,,1.5,")]


def test_a_row_of_units_is_not_taken_for_data(read):
    outcome = read("site,cost,time\n,$,s\nRAL,1.5,7\nCERN,2,8\n")
    assert outcome.types == {"site": "VARCHAR", "cost": "DOUBLE", "time": "BIGINT"}
    assert [(each.number, each.content) for each in outcome.unreadable] == [(2, b",$,s")]


@pytest.mark.parametrize(
    ("text", "column", "values"),
    [
        ("name,tags\nAnn,a;b;c\nBo,d;e;f\n", "tags", ["a;b;c", "d;e;f"]),
        ("#colour,name\n#fff,white\n#f00,red\n", "colour", ["#fff", "#f00"]),
        ("# name,city\nAnn,Rome\nBo,Oslo\n", "name", ["Ann", "Bo"]),
        ("#name\nAnn\nBo\n", "name", ["Ann", "Bo"]),
    ],
)
def test_a_header_does_not_pass_for_a_title_or_comment(read, text, column, values):
    assert read(text)[column] == values


def test_a_row_that_is_only_named_total_is_data(read):
    assert read("memory,bytes\nfree,1\ntotal,2\n")["memory"] == ["free", "total"]


@pytest.mark.parametrize(
    "rest", ["", FIRST, SECOND, FIRST * 60_000], ids=["last", "row", "quoted row", "many"]
)
def test_an_unclosed_quote_refuses_the_file(read, rest):
    with pytest.raises(InputError, match=r"jobs\.csv line 3: a quote is not closed"):
        read(HEADER + FIRST + '2,"RAL,1.5,\n' + rest)


def test_line_numbers_hold_across_batches_and_line_breaks_in_cells(read):
    note = "x" * 400 + "\r\n" + "y" * 400
    tidy = "".join(f"{line},{'z' * 800}\r\n" for line in range(6002, 9000))
    text = "line,note\r\n" + "".join(f'{line},"{note}"\r\n' for line in range(2, 6002, 2)) + tidy
    outcome = read(text)
    assert outcome["line"] == outcome.numbers == [*range(2, 6002, 2), *range(6002, 9000)]
    assert set(outcome["note"]) == {note, "z" * 800}


@settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    notes=st.lists(st.text('a ,;"\n\r\t\0\u2028é\\', min_size=1), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
)
def test_quoted_text_comes_through_unchanged(read, notes, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(
        [("id", "note"), *enumerate(notes)]
    )
    assert read(text.getvalue(), table={"id": "INT", "note": "TEXT"})["note"] == notes

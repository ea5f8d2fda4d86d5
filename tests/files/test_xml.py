import gzip
import re
import tracemalloc
from datetime import date
from pathlib import Path

import pytest

from rowtide.errors import InputError
from rowtide_connectors.files import InputFile
from tests.manual import PAGES

ADA, BEN = "<p><id>1</id><name>Ada</name></p>", "<p><id>2</id><name>Ben</name></p>"
ROWS = [{"id": 1, "name": "Ada"}, {"id": 2, "name": "Ben"}]
TABLE = {"id": "BIGINT", "name": "TEXT"}


@pytest.fixture
def xml(read):
    return lambda content, **options: read(content, "p.xml", **options)


def test_the_manual_has_the_columns_that_it_says(xml):
    page = PAGES["publish-files"].read_text()
    [(example, names)] = re.findall(r"```xml\n(.*?)```\s+This has the columns (.*?)\. ", page, re.DOTALL)
    [row] = xml(example).rows
    assert list(row) == re.findall(r"`(\w+)`", names)
    assert list(row.values()) == [7, "Ada", 61.5, "kg", "Reno", ["555 0100", "555 0101"]]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (f"<all>{ADA}{BEN}</all>", ROWS),
        (f"<all>{ADA}</all>", ROWS[:1]),
        (ADA, ROWS[:1]),
        ('<all made="today"/>', []),
        ("<export><all/></export>", []),
        (f"<export><by>me</by><meta><day>1</day></meta><all>{ADA}{BEN}</all></export>", ROWS),
        ('<all><p id="1" name="Ada"/><!-- and --><p name="Ben" id="2"/></all>', ROWS),
        ("<all><name>Ada</name><name/></all>", [{"id": None, "name": "Ada"}, {"id": None, "name": None}]),
        (
            f'<?xml version="1.0"?>\n<!DOCTYPE all SYSTEM "no.dtd"><all by="&amp;&#33;>">{ADA}{BEN}</all>',
            ROWS,
        ),
        (
            '<h:all xmlns:h="urn:h"><h:p xmlns="urn:p" xsi:type="t" h:id="1">\n<h:name>\n Ada </h:name></h:p>'
            '<p id="2"><name xsi:nil="true"/></p></h:all>',
            [ROWS[0], {"id": 2, "name": None}],
        ),
    ],
)
def test_the_row_is_found_where_that_is_plain(xml, text, rows):
    assert xml(text, table=TABLE).rows == rows


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        (f"<all>{ADA}{BEN}<ward no='1'/><ward no='2'/></all>", "all/p or all/ward"),
        (f"<rss><channel><title>t</title>{ADA}{BEN}</channel></rss>", "rss/channel or channel/p"),
        (f"<all><w no='1'>{ADA}</w><x no='2'>{BEN}</x></all>", "all/w or all/x"),
    ],
)
def test_otherwise_it_must_be_named(xml, text, choices):
    with pytest.raises(InputError, match=f"could be {choices}. .* --element"):
        xml(text)
    assert xml(text, element="p").rows == ROWS


def test_a_named_element_is_missing_only_from_a_parent_that_is_left_empty(xml):
    quiet = "<rss><channel><title>t</title></channel></rss>"
    assert xml(quiet, table=TABLE, element="channel/p").rows == []
    for text, element in ((quiet, "p"), (quiet, "chanel/p"), (f"<all>{ADA}{BEN}</all>", "all/q")):
        with pytest.raises(InputError, match=f"has no element {element}"):
            xml(text, table=TABLE, element=element)


def test_what_repeats_in_a_row_is_a_list(xml):
    first = '<p id="1"><id>a</id><visit day="2026-03-01"/><visit><ward>W</ward></visit></p>'
    second = '<p id="2"><note>a <b>bold</b> &amp; <![CDATA[<raw>]]>&#33;</note><visit day="2026-03-02"/></p>'
    outcome = xml(f"<all>{first}{second}</all>")
    assert (outcome["id_attribute"], outcome["note"]) == ([1, 2], [None, "a bold & <raw>!"])
    assert outcome["visit"] == [
        [{"day": date(2026, 3, 1), "ward": None}, {"day": None, "ward": "W"}],
        [{"day": date(2026, 3, 2), "ward": None}],
    ]
    assert xml(f"<all>{ADA}</all>", table={"id": "INT[]", "name": "TEXT"})["id"] == [[1]]


def test_values_are_spelt_as_in_csv_and_a_bad_one_has_its_line(xml):
    text = '<?xml version="1.0"\r\n?>\r\n<all>\r\n<p x="1.234,5" day="25/03/2024"/>\r\n<p x="many"/></all>'
    outcome = xml(text, table={"x": "DOUBLE", "day": "DATE"})
    assert (outcome.rows, outcome.refused) == ([{"x": 1234.5, "day": date(2024, 3, 25)}], [(5, "x")])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "ISO-8859-1", "cp1252"])
def test_a_file_says_its_own_encoding(xml, encoding):
    text = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?><all><p sign="§"/></all>'
    assert xml(gzip.compress(text.encode(encoding))).rows == [{"sign": "§"}]


@pytest.mark.parametrize(
    ("declared", "saved"), [("Shift_JIS",) * 2, ("utf-16", "utf-8"), ("utf-8", "cp1252"), ("rot13", "utf-8")]
)
def test_an_encoding_that_is_rare_or_wrongly_declared_must_be_named(xml, declared, saved):
    content = f'<?xml version="1.0" encoding="{declared}"?><all><p sign="§"/></all>'.encode(saved)
    with pytest.raises(InputError, match="--encoding"):
        xml(content)
    assert xml(content, encoding=saved).rows == [{"sign": "§"}]


def test_it_is_known_by_its_content(read):
    assert read(f"<all>\n{ADA}{BEN}</all>", "export").rows == ROWS
    assert read("<ID>\t<NAME>\n1\tAda\n", "export").rows == ROWS[:1]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('<!DOCTYPE a [\n<!ENTITY e "x">]><a><p>&e;</p></a>', "line 2: it declares the entity e"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><a><p>&e;</p></a>', "declares the entity e"),
        ('<!DOCTYPE a SYSTEM "own.dtd"><a><p>&e;</p></a>', "undefined entity"),
        ('<!DOCTYPE a SYSTEM "own.dtd"><a><p x="&e;"/></a>', "undefined entity"),
        (f"<all>{ADA}\n<p></q></all>", "line 2 is not valid XML: mismatched tag"),
        (f"<all>{ADA}{BEN}", "ends in the middle"),
        ("<a>" * 33, "nested more than 32"),
        ("<a><p><b_c>1</b_c><b><c>2</c></b></p></a>", "both name the column b_c"),
        ('<a><p x:id="1" y:id="2"/></a>', "both called id"),
        (f"<a><p><x>{'x' * 2**20}</x></p></a>", "longer than 1 MB"),
        (f"<a><p x='{'x' * 5 * 2**20}", "longer than 4 MB"),
        (f"<a>{''.join(f'<x{n}/>' for n in range(10_001))}</a>", "more than 10,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused(xml, text, complaint):
    Path("own.dtd").write_text('<!ENTITY e "outside">')
    with pytest.raises(InputError, match=f"p.xml.*{complaint}"):
        xml(text)


def test_a_large_file_is_not_held_in_memory(tmp_path):
    path = tmp_path / "large.xml"
    path.write_text(f"<all>{('<p><x>' + 'x' * 20_000 + '</x></p>') * 1500}</all>")
    tracemalloc.start()
    try:
        with InputFile(str(path)) as file:
            assert sum(len(batch.numbers) for batch in file.batches()) == 1500
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()

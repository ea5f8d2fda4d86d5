"""Files as a source, through Rowtide."""

import gzip
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowtide
from rowtide_connectors.files import FileOptions, InputFile, infer_columns
from tests.connectors.helpers import catch_up, in_state, on_both_logs, rows, shown, working
from tests.support import eventually


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def age(*paths):
    for path in paths:
        os.utime(path, (0, 0))


async def follow(db, path, options="", name="s"):
    await db.execute(f"CREATE SOURCE {name} WITH (connector = 'file', path = '{path}'{options})")


async def suspended(db, table="s"):
    found = await rows(db, f"SELECT parse_filename(source), position, reason FROM suspense({table})")
    return {(name, line): reason for name, line, reason in found}


@on_both_logs
async def test_a_log_is_followed_through_a_rotation_while_no_worker_runs(db, engine, folder):
    await follow(db, log := folder / "app.log")
    append(log, b"one\r\n\xff\n" + b"x" * 2**21 + b"\ntw")
    await catch_up(engine)
    assert (await shown(db, "s"))["lag"] == 2
    (folder / "app.log.1.gz").write_bytes(gzip.compress(log.read_bytes() + b"o\nthree"))
    log.write_bytes(b"four\n")
    await catch_up(engine)
    await catch_up(engine)
    assert await rows(db, "SELECT parse_filename(file), number, line FROM s") == [
        ("app.log", 1, "four"),
        ("app.log", 1, "one"),
        ("app.log.1.gz", 4, "two"),
        ("app.log.1.gz", 5, "three"),
    ]
    assert await suspended(db) == {
        ("app.log", 2): "it is not utf-8 text; give the option encoding, such as 'cp1252'",
        ("app.log", 3): "it is longer than 1 MB",
    }


async def test_a_growing_csv_keeps_its_header_and_suspends_each_bad_line(db, engine, folder):
    await db.execute("CREATE TABLE job (id INT PRIMARY KEY, note TEXT, site TEXT DEFAULT 'RAL')")
    append(path := folder / "jobs.csv", b'ID;Note\n1;a\n2;"two\n')
    await follow(db, path, ", table = 'job', job.where = 'id <> 9'")
    await catch_up(engine)
    append(path, b'lines"\nx;b\n3;c;d\n9;out\n4;"stray\n5;"e"\n6;\xe9\n7;f')
    await catch_up(engine)
    assert await rows(db, "FROM history(job)") == [(1, "a", "RAL"), (2, "two\nlines", "RAL"), (5, "e", "RAL")]
    assert sorted(line for _, line in await suspended(db, "job")) == [5, 6, 8, 10]


async def test_an_inferred_table_gains_columns_and_hides_those_excluded(db, engine, folder):
    append(path := folder / "events.log", b'{"Job ID": 1, "token": "x", "at": "2024-01-02 03:04"}\n')
    await follow(db, path, ", key = 'Job ID', time = 'at', s.exclude = 'token'")
    append(path, b'[1]\n{"Job ID": 2, "at": "2024-01-02", "tags": ["a"], "token": "y"}\n')
    await catch_up(engine)
    assert await rows(db, 'SELECT * EXCLUDE ("at") FROM s') == [(1, None), (2, ["a"])]
    assert list(await suspended(db)) == [("events.log", 2)]


SAVED = {
    "excel.csv": ("\ufeffReport\r\n\r\nName;Cost;Day\r\nä;1.234,5;01.02.2024\r\n;;\r\nb;7;25.02.2024", None),
    "mac.tsv": ("name\tcost\ra\t1\rb\tNA\r", None),
    "windows.csv": ('name,cost\n"é, a",1\n', "cp1252"),
    "wide.csv": ("name\tcost\né\t1\n", "utf-16"),
    "array.json": ('[\n{"name": "a", "cost": {"n": 1}}\n]', None),
    "lines.json": ('{"name": "a"}\n\n{"name": 2, "cost": 0.1}', None),
    "one line.xml": ("<all><p name='a'><cost>1</cost></p><p name='b'/></all>", None),
}


async def test_files_as_they_are_saved_give_what_publish_does(db, engine, folder):
    for number, (name, (text, encoding)) in enumerate(SAVED.items()):
        append(folder / name, text.encode(encoding or "utf-8"))
        age(folder / name)
        options = ", finished_after = 60" + f", encoding = '{encoding}'" * bool(encoding)
        await follow(db, folder / f"{name}*", options, f"s{number}")
        with InputFile(str(folder / name), FileOptions(encoding=encoding)) as file:
            columns = ", ".join(f'"{each.name}" {each.sql_type}' for each in infer_columns([file]))
            await db.execute(f"CREATE TABLE p{number} ({columns})")
            await db.publish(f"p{number}", file)
    await catch_up(engine)
    for number in range(len(SAVED)):
        assert await rows(db, f"FROM s{number}") == await rows(db, f"FROM p{number}") != []


async def test_whole_files_are_taken_once_they_have_arrived(db, engine, folder):
    with pytest.raises(rowtide.Error, match="Create the table s first"):
        await follow(db, folder)
    pq.write_table(pa.table({"id": [1, 2]}), folder / "a.parquet")
    await follow(db, folder)
    pq.write_table(pa.table({"id": [3]}), late := folder / "b.parquet")
    contents = {late: late.read_bytes(), folder / "c.csv.gz": gzip.compress(b"id\n4\n")}
    for path, content in {**contents, folder / "never.csv.gz": gzip.compress(b"id\n5\n")}.items():
        path.write_bytes(content[:-9])
    await catch_up(engine)
    assert (await rows(db, "FROM s"), await suspended(db)) == ([(1,), (2,)], {})
    for path, content in contents.items():
        path.write_bytes(content)
    age(folder / "never.csv.gz")
    (folder / "a.parquet").rename(folder / "done.parquet")
    await catch_up(engine)
    await catch_up(engine)
    assert await rows(db, "FROM s") == [(1,), (2,), (3,), (4,)]
    [(name,)] = await rows(
        db, "SELECT parse_filename(source) FROM suspense(s) WHERE reason LIKE '%cut short%'"
    )
    assert name == "never.csv.gz"


async def test_a_value_with_two_readings_stops_the_source_until_an_option_settles_it(db, engine, folder):
    await db.execute("CREATE TABLE s (day DATE)")
    append(folder / "a.csv", b"day\n01/02/2024\n")
    await follow(db, folder)
    async with working(engine):
        error = (await in_state(db, "s", "failed"))["error"]
        assert "a.csv line 2" in error
        assert "date_order = 'dmy'" in error
        await db.execute("ALTER SOURCE s SET (date_order = 'dmy')")
        assert await eventually(lambda: rows(db, "SELECT month(day) FROM s")) == [(2,)]


async def test_a_retry_publishes_no_row_that_the_filter_leaves_out(db, engine, folder):
    await db.execute("CREATE TABLE s (id INT, n INT CHECK (n > 0))")
    append(folder / "a.csv", b"id,n\n1,0\n2,5000000000\n8,0\n9,1\n")
    await follow(db, folder / "a.csv", ", s.where = 'id > 5'")
    await catch_up(engine)
    await db.execute("ALTER TABLE s DROP CONSTRAINT n_check; ALTER TABLE s ALTER n TYPE BIGINT")
    await db.retry_suspense("s")
    assert (await rows(db, "FROM s"), list(await suspended(db))) == ([(8, 0), (9, 1)], [("a.csv", 3)])


async def test_a_dropped_column_does_not_come_back_by_itself(db, engine, folder):
    append(log := folder / "a.jsonl", b'{"id": 1, "gone": 2}\n')
    await follow(db, log)
    async with working(engine):
        await in_state(db, "s", "running")
        await db.execute("ALTER TABLE s DROP COLUMN gone")
        await engine.catalog.refresh()
        append(log, b'{"id": 2}\n')
        await eventually(lambda: rows(db, "FROM s WHERE id = 2"))
    assert await rows(db, "FROM s") == [(1,), (2,)]


async def test_a_file_that_cannot_give_rows_is_not_taken_for_lines(db, engine, folder):
    append(folder / "a.json", b'[{"id": 1},]')
    with pytest.raises(rowtide.Error, match=r"a\.json line 1 is not valid JSON.* Create the table s first"):
        await follow(db, folder)
    await follow(db, log := folder / "app.log")
    append(log, "one\ntwo\n".encode("utf-16"))
    age(log)
    await catch_up(engine)
    assert await rows(db, "FROM s") == []
    assert ["not UTF-8 text" in reason for reason in (await suspended(db)).values()] == [True]


@pytest.mark.parametrize(
    ("name", "encoding", "start", "rest"),
    [
        ("a.csv", "utf-8", "id,n\n1,5\n2,12", "34\n"),
        ("a.csv", "utf-16-le", "id,n\n1,5\n2,12", "34\n"),
        ("a.jsonl", "utf-8", '{"id": 1, "n": 5}\n{"id": 2, "n": 12', "34}"),
    ],
)
async def test_a_row_whose_writer_pauses_is_published_whole(db, engine, folder, name, encoding, start, rest):
    await db.execute("CREATE TABLE s (id INT, n INT)")
    await follow(db, folder, f", encoding = '{encoding}'")
    for piece in (start, rest):
        assert await rows(db, "FROM s WHERE id = 2") == []
        append(folder / name, piece.encode(encoding))
        age(folder / name)
        await catch_up(engine)
        await catch_up(engine)
    assert await rows(db, "FROM s") == [(1, 5), (2, 1234)]
    assert await rows(db, "SELECT reason LIKE '%no line end%' FROM suspense(s)") == [(True,)]


async def test_a_last_row_with_no_line_end_is_taken_once_finished_after_is_given(db, engine, folder):
    append(folder / "a.csv", b"id\n1\n2")
    age(folder / "a.csv")
    await follow(db, folder)
    await catch_up(engine)
    assert (await rows(db, "FROM s"), list(await suspended(db))) == ([(1,)], [("a.csv", 3)])
    await db.execute("ALTER SOURCE s SET (finished_after = 60)")
    await catch_up(engine)
    assert await rows(db, "FROM s") == [(1,), (2,)]

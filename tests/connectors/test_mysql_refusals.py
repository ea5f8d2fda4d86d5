"""Whatever would make the binlog source miss a change stops it by name."""

import re
from contextlib import closing

import pytest
import trustme

import rowtide
from rowtide_connectors.mysql.server import Server
from rowtide_connectors.mysql.statements import Action, effect_of
from rowtide_connectors.mysql.words import Words
from tests.connectors.helpers import rows
from tests.connectors.mysql import MYSQLD, Shop
from tests.connectors.servers import PASSWORD
from tests.support import eventually

ITEMS = "SELECT id, name FROM item"
COMPRESSION = "binlog_transaction_compression" if MYSQLD else "log_bin_compress"


@pytest.fixture
def shop(mysql_shop):
    mysql_shop.run(
        "CREATE TABLE item (id int PRIMARY KEY, name text, n int)", "INSERT INTO item VALUES (1, 'a', 1)"
    )
    return mysql_shop


async def assert_refused(shop, match, options=""):
    with pytest.raises(rowtide.Error, match=match) as raised:
        await shop.create(options)
    return str(raised.value)


async def assert_reset_recovers(shop):
    await shop.db.execute("ALTER SOURCE shop RESET")
    await shop.assert_same(ITEMS)


async def test_each_setting_is_checked_first(shop):
    wrong = {
        "binlog_format": "MIXED",
        "binlog_row_image": "MINIMAL",
        "binlog_row_metadata": "MINIMAL",
        COMPRESSION: "ON",
    }
    for name, value in wrong.items():
        right = shop.run(f"SHOW GLOBAL VARIABLES LIKE '{name}'")[0][1]
        shop.run(f"SET GLOBAL {name} = '{value}'")
        try:
            await assert_refused(shop, f"Run SET GLOBAL {name} = '{right}',")
        finally:
            shop.run(f"SET GLOBAL {name} = '{right}'")


async def test_each_privilege_is_asked_for_and_they_are_enough(shop):
    user = f"{shop.database}@'127.0.0.1'"
    shop.run(f"CREATE USER {user} IDENTIFIED BY 'p@ss/é'", f"GRANT INSERT ON {shop.database}.* TO {user}")
    shop.use(shop.server.url(shop.database).replace(f"root:{PASSWORD}", f"{shop.database}:p%40ss%2F%C3%A9"))
    needs = [("REPLICATION CLIENT", "*.*"), ("REPLICATION SLAVE", "*.*"), ("SELECT", f"{shop.database}.*")]
    for privilege, on in needs + [("LOCK TABLES", f"{shop.database}.*")] * bool(MYSQLD):
        await assert_refused(shop, f"Run GRANT {privilege} ON")
        shop.run(f"GRANT {privilege} ON {on} TO {user}")
    shop.run(f"REVOKE INSERT ON {shop.database}.* FROM {user}")
    await shop.create()
    await shop.assert_same(ITEMS)


async def test_a_bad_url_is_named_and_shows_no_password(shop):
    url = shop.server.url(shop.database)
    for bad, match in {
        url.replace(PASSWORD, f"{PASSWORD}x"): "Access denied",
        url.replace(PASSWORD, f"{PASSWORD}/x"): "Write the url as",
        url.replace("mysql:", "postgres:"): "Write the url as",
        f"{url}?local_infile=1": "takes only these parameters",
        f"{url}?ssl_mode=on": "ssl_mode must be one of",
        f"{url}?ssl_ca={shop.server.folder}/none.pem": "cannot be read",
    }.items():
        shop.use(bad)
        assert PASSWORD not in await assert_refused(shop, match)


async def test_tls_and_the_binlogs_filters(binlog_server, db, engine, monkeypatch):
    server, ours = type(binlog_server)("binlog-ignore-db=db1"), trustme.CA()
    files = {
        "ca": ours.cert_pem,
        "other": trustme.CA().cert_pem,
        "server": ours.issue_cert("db.test").private_key_and_cert_chain_pem,
        "client": ours.issue_cert("client.test").private_key_and_cert_chain_pem,
    }
    ca, other, own, client = (server.folder / f"{name}.pem" for name in files)
    for name, content in files.items():
        content.write_to_path(server.folder / f"{name}.pem")
    server.settings += (f"ssl-ca={ca}", f"ssl-cert={own}", f"ssl-key={own}")
    try:
        ignored, shop = (Shop(each, db, engine, monkeypatch) for each in [server.start()] * 2)
        for each in (ignored, shop):
            each.run("CREATE TABLE item (id int PRIMARY KEY, name text)", "INSERT INTO item VALUES (1, 'a')")
        shop.run("CREATE USER safe IDENTIFIED BY 'p-1' REQUIRE X509", "GRANT ALL ON *.* TO safe")
        url = server.url(shop.database).replace(f"root:{PASSWORD}", "safe:p-1")
        for bad, match in {
            server.url(ignored.database): "leaves out db1. Change the server's binlog_ignore_db",
            f"{url}?ssl_mode=required": "Access denied",
            f"{url}?ssl_cert={client}&ssl_ca={ca}": "IP address mismatch",
            f"{url}?ssl_cert={client}&ssl_ca={other}&ssl_mode=verify_ca": "certificate verify failed",
        }.items():
            shop.use(bad)
            await assert_refused(shop, match)
        with closing(Server(server.url(shop.database))) as preferring:
            assert preferring.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]
        shop.use(f"{url}?ssl_cert={client}&ssl_ca={ca}&ssl_mode=verify_ca")
        await shop.follow()
        shop.run("INSERT INTO item VALUES (2, REPEAT('b', 60000))")
        await shop.assert_same(ITEMS)
    finally:
        server.remove()


async def test_an_option_or_a_table_that_cannot_work_is_refused(shop):
    await assert_refused(shop, "there is no column item.nam", "as_text = 'item.nam'")
    if not MYSQLD:
        shop.run("CREATE TABLE past (id int) WITH SYSTEM VERSIONING")
        await assert_refused(shop, "past is system-versioned")
        shop.run(
            "DROP TABLE past",
            "ALTER TABLE item ADD z text COMPRESSED FIRST, ADD y varchar(255) COMPRESSED FIRST",
        )
        await assert_refused(shop, r"item\.y is varchar")
        await shop.follow("item.exclude = 'y, z'")
        shop.run("INSERT INTO item VALUES (REPEAT('y', 255), REPEAT('z', 999), 2, 'b', 2)")
        await shop.assert_same(ITEMS)


@pytest.mark.parametrize(
    ("setting", "match"),
    [
        ("binlog_format = 'STATEMENT'", "A write to item was logged as a statement"),
        ("binlog_row_image = 'MINIMAL'", "A write to item was logged with only part of each row"),
        (f"{'' if MYSQLD else 'GLOBAL'} {COMPRESSION} = ON", "the binlog holds a compressed"),
    ],
)
async def test_a_write_that_is_not_logged_as_whole_rows_stops_it(shop, setting, match):
    await shop.follow()
    shop.run("INSERT INTO item VALUES (2, 'before', 2)")
    shop.run(f"SET {setting}", "UPDATE item SET name = REPEAT('x', 999)", f"SET GLOBAL {COMPRESSION} = OFF")
    await shop.assert_stops(match)
    assert await rows(shop.db, ITEMS) == [(1, "a"), (2, "before")]
    await assert_reset_recovers(shop)


async def test_a_statement_that_writes_another_database_does_not_stop_it(shop):
    other = shop.server.new_database()
    await shop.follow()
    shop.run(
        f"CREATE TABLE {other}.sums (n int)",
        "SET binlog_format = 'STATEMENT'",
        f"INSERT INTO {other}.sums SELECT count(*) FROM item",
    )
    await shop.assert_same(ITEMS)


async def test_a_purged_binlog_stops_it(shop):
    async def is_purged():
        shop.run(f"PURGE BINARY LOGS TO '{shop.run('SHOW BINARY LOGS')[-1][0]}'")
        return len(shop.run("SHOW BINARY LOGS")) == 1

    await shop.follow()
    shop.run("INSERT INTO item VALUES (2, 'b', 2)", "FLUSH BINARY LOGS")
    await eventually(is_purged)
    await shop.assert_stops("may have been purged")
    await assert_reset_recovers(shop)


async def test_another_binlog_of_the_same_name_stops_it(shop):
    [(version,)] = shop.run("SELECT version()")
    reset = "RESET MASTER" if re.match(r"8\.0|.*MariaDB", version) else "RESET BINARY LOGS AND GTIDS"
    shop.run(reset)
    await shop.follow()
    shop.run("SET GLOBAL server_id = 2")
    shop.run(reset, "SET GLOBAL server_id = 1", "UPDATE item SET name = REPEAT('x', 999)")
    await shop.assert_stops("this is another server, or its binlog was reset")
    await assert_reset_recovers(shop)


async def test_a_binlog_with_no_checksums_is_read(shop):
    await shop.follow()
    shop.run("SET GLOBAL binlog_checksum = 'NONE'", "INSERT INTO item VALUES (2, 'b', 2)")
    try:
        await shop.assert_same(ITEMS)
        shop.run("INSERT INTO item VALUES (3, 'c', 3)")
    finally:
        shop.run("SET GLOBAL binlog_checksum = 'CRC32'", "INSERT INTO item VALUES (4, 'd', 4)")
    await shop.assert_same(ITEMS)


@pytest.mark.parametrize(
    ("sql", "action", "names"),
    [
        ("-- why\n/*!40000 TRUNCATE */ `a``b` . c", Action.TRUNCATES, ["a`b.c"]),
        ("SET STATEMENT lock_wait_timeout=1 FOR truncate table t wait 1", Action.TRUNCATES, ["d.t"]),
        ("DROP TABLE IF EXISTS `a`,e.b /* generated by server */", Action.REPLACES, ["d.a", "e.b"]),
        ("CREATE OR REPLACE TABLE t (a int, b int)", Action.REPLACES, ["d.t"]),
        ("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u", Action.REPLACES, ["d.t", "d.u"]),
        ("ALTER TABLE t ADD KEY (a, b), RENAME TO e.u", Action.REPLACES, ["d.t", "e.u"]),
        ("ALTER IGNORE TABLE t ADD UNIQUE (a)", Action.REPLACES, ["d.t"]),
        ("ALTER TABLE t ADD (a int, b int NOT NULL)", Action.REPLACES, ["d.t"]),
        (
            "ALTER TABLE t ADD a int COMMENT 'it\\'s, not null', ALGORITHM = INSTANT",
            Action.REDEFINES,
            ["d.t"],
        ),
        ("LOAD DATA LOCAL INFILE 'f' IGNORE INTO TABLE `t`", Action.WRITES, ["d.t"]),
        ("UPDATE IGNORE e.t SET a = 1", Action.WRITES, ["e.t"]),
        ("DROP SCHEMA IF EXISTS e", Action.DROPS_DATABASE, ["e."]),
    ],
)
def test_what_a_statement_does(sql, action, names):
    effect = effect_of(Words.of(sql), "d")
    assert (effect.action, [".".join(name) for name in effect.names]) == (action, names)

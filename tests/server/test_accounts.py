"""Accounts and tokens, as statements and as commands."""

import asyncio
import re
from datetime import timedelta

import httpx
import pytest

import rowtide
from rowtide.access.logins import Logins
from tests.cli.commands import Rowtide
from tests.server.helpers import new_token, refusal, whoami
from tests.serving import Served


def accounts(db):
    return {row.pop("name"): tuple(row.values()) for row in db.execute("SHOW ACCOUNTS")}


def test_names_need_no_quotes_and_match_in_any_case(db):
    db.execute("""CREATE USER Ana.Ruiz@example.org; CREATE SERVICE ci-bot-2; CREATE GROUP "select";
                  CREATE USER 1e5; CREATE SERVICE IF NOT EXISTS 'CI-BOT-2' WITH (admin = true)""")
    assert accounts(db) == {
        "1e5": ("user", False, []),
        "Ana.Ruiz@example.org": ("user", False, []),
        "ci-bot-2": ("service", False, []),
        "select": ("group", False, []),
    }
    db.execute("DROP USER ana.ruiz@EXAMPLE.org; DROP USER IF EXISTS nobody")
    assert len(accounts(db)) == 3


def test_admin_comes_through_groups_and_goes_with_them(db):
    db.execute("""CREATE USER ana; CREATE GROUP ops; CREATE GROUP root WITH (admin = true);
                  ALTER GROUP ops ADD MEMBER ana; ALTER GROUP root ADD MEMBER ops""")
    assert accounts(db)["ana"] == ("user", True, ["ops", "root"])
    db.execute("ALTER GROUP root SET (admin = false)")
    assert accounts(db)["ana"] == ("user", False, ["ops", "root"])
    db.execute("ALTER GROUP root DROP MEMBER ops")
    assert accounts(db)["ana"] == ("user", False, ["ops"])
    db.execute("DROP GROUP ops; CREATE GROUP ops WITH (admin = true)")
    assert accounts(db)["ana"] == ("user", False, [])


def test_mistakes_are_named(db):
    db.execute("CREATE USER ana; CREATE GROUP a; CREATE GROUP b; ALTER GROUP a ADD MEMBER b")
    before = accounts(db)
    for sql, message in {
        "CREATE SERVICE ANA": "already a user named ana",
        "CREATE USER Public": "stands for every account",
        "CREATE USER 'a b'": "cannot name an account",
        "CREATE USER 'аna'": "cannot name an account",
        "CREATE USER ''": "cannot name an account",
        f"CREATE USER {'x' * 129}": "cannot name an account",
        "CREATE USER": "Write CREATE USER",
        "CREATE USER bo WITH PASSWORD 'x'": "Write CREATE USER",
        "CREATE USER bo WITH (": "Write CREATE USER",
        "CREATE USER bo WITH (admin = 'false')": "one option",
        "CREATE USER bo WITH (admin = 1)": "true, false or text",
        "CREATE USER bo WITH (admin = true, admin = false)": "given twice",
        "DROP USER a": "a is a group, not a user",
        "DROP USER bo": "no account bo",
        "DROP USER ana CASCADE": "Write DROP USER",
        "ALTER USER ana ADD MEMBER a": "Write ALTER USER",
        "ALTER GROUP b ADD MEMBER a": "member of itself",
        "ALTER GROUP a DROP MEMBER ana": "not a direct member",
        "ALTER USER ana ADD IDENTITY (subject = 's')": "An identity is",
        "ALTER USER ana ADD IDENTITY (issuer = '', subject = 's')": "An identity is",
        "ALTER USER ana ADD IDENTITY (certificate = '/C=UK/CN=Ana')": "RFC 4514",
        "ALTER USER ana DROP IDENTITY (certificate = 'CN=Ana')": "has no identity",
        "CREATE TOKEN ana": "Write CREATE TOKEN FOR",
        "CREATE TOKEN FOR ana WITH (expires = 'never')": "not a length of time",
        "CREATE TOKEN FOR ana WITH (expires = '0s')": "longer than zero",
        "CREATE TOKEN FOR ana WITH (admin = true)": "one option",
        "DROP TOKEN abc": "no token with that id",
        "SHOW TOKENS FOR ana": "Write SHOW TOKENS",
    }.items():
        with pytest.raises(rowtide.Error, match=message):
            db.execute(sql)
    assert accounts(db) == before


async def test_one_of_two_racing_creations_wins(url):
    async with rowtide.aio.connect(url) as one, rowtide.aio.connect(url) as other:
        racing = one.execute("CREATE USER ana"), other.execute("CREATE GROUP ANA")
        outcomes = await asyncio.gather(*racing, return_exceptions=True)
        assert sorted(type(outcome).__name__ for outcome in outcomes) == ["AlreadyExists", "Result"]
        assert len(await one.execute("SHOW ACCOUNTS")) == 1


def test_a_token_is_stored_only_as_a_hash(server, db, tmp_path):
    db.execute("CREATE USER ana")
    token = new_token(db, "ana")
    assert whoami(server, token).json()["account"] == "ana"
    [listed] = [row for row in db.execute("SHOW TOKENS") if row["account"] == "ana"]
    assert list(listed) == ["id", "account", "created", "expires"]
    assert listed["expires"] - listed["created"] == timedelta(days=90)
    secret = token.removeprefix(f"rowtide_{listed['id']}_").encode()
    stored = b"".join(file.read_bytes() for file in (tmp_path / "log").glob("log.sqlite*"))
    assert listed["id"].encode() in stored
    assert secret not in stored
    assert "unknown" in refusal(whoami(server, f"rowtide_{listed['id']}_{'0' * 64}"), 401)


def test_what_one_server_revokes_the_next_request_to_another_meets(url):
    with Served(url) as one, Served(url) as other, rowtide.connect(one.url, token=one.token) as admin:
        admin.execute("CREATE USER ana")
        for _ in range(3):
            [created] = admin.execute("CREATE TOKEN FOR ana")
            assert whoami(other, created["token"]).status_code == 200
            admin.execute(f"DROP TOKEN {created['id']}")
            assert "revoked" in refusal(whoami(other, created["token"]), 401)


def test_a_login_ends_with_its_token_or_its_account(server, db, move_clock):
    db.execute("CREATE USER ana; CREATE USER bo")
    tokens = {
        "expired": new_token(db, "ana", "WITH (expires = '1 hour')"),
        "revoked": new_token(db, "ana"),
        "dropped": new_token(db, "bo"),
    }
    catalog = server.host.engine.catalog
    server.call(catalog.refresh())
    logins = {fate: Logins(catalog.journal).with_token(token, None) for fate, token in tokens.items()}
    assert [login().name for login in logins.values()] == ["ana", "ana", "bo"]

    db.execute(f"DROP TOKEN {tokens['revoked'].split('_')[1]}; DROP USER bo; CREATE USER bo")
    move_clock(minutes=61)
    for fate, token in tokens.items():
        assert fate in refusal(whoami(server, token), 401)
        with pytest.raises(rowtide.Unauthenticated, match=fate):
            logins[fate]()


def test_revoking_a_token_ends_its_subscriptions(server, db, monkeypatch):
    monkeypatch.setattr("rowtide.subscriptions.hub.TICK_SECONDS", 0.01)
    db.execute("CREATE TABLE t (n INT)")
    with (
        rowtide.connect(server.url, token=server.token) as admin,
        admin.continuous("SELECT * FROM t") as changes,
    ):
        db.execute(f"DROP TOKEN {server.token.split('_')[1]}")
        with pytest.raises(rowtide.Unauthenticated, match="revoked"):
            changes.poll(30)


def test_a_new_account_inherits_no_grant_of_its_namesake(server, db):
    db.execute("CREATE TABLE t (n INT); CREATE USER ana; GRANT SELECT ON t TO ana; DROP USER ana")
    with rowtide.connect(server.url, token=server.token_for("ana")) as ana, pytest.raises(rowtide.Forbidden):
        ana.execute("SELECT * FROM t")
    assert len(db.execute("SHOW GRANTS")) == 0


def test_others_than_admins_see_and_revoke_only_their_own(server, db):
    spare = server.token_for("ana")
    db.execute("""ALTER USER ana ADD IDENTITY (certificate = 'CN=Ana'); CREATE GROUP ops;
                  ALTER USER admin ADD IDENTITY (certificate = 'CN=Root')""")
    with rowtide.connect(server.url, token=server.token_for("ana")) as ana:
        assert list(accounts(ana)) == ["ana"]
        assert [row["account"] for row in ana.execute("SHOW TOKENS")] == ["ana", "ana"]
        assert [row["name"] for row in ana.execute("SHOW IDENTITIES")] == ["CN=Ana"]
        for sql in (
            "CREATE USER bo",
            "DROP USER IF EXISTS nobody",
            "ALTER USER ana SET (admin = true)",
            "ALTER GROUP ops ADD MEMBER ana",
            "ALTER USER admin ADD IDENTITY (certificate = 'CN=Ana')",
            "CREATE TOKEN FOR ana",
            f"DROP TOKEN {server.token.split('_')[1]}",
            "DROP TOKEN nosuchtoken",
        ):
            with pytest.raises(rowtide.Forbidden, match="Only an admin"):
                ana.execute(sql)
        ana.execute(f"DROP TOKEN {spare.split('_')[1]}")
    assert [whoami(server, token).status_code for token in (spare, server.token)] == [401, 200]


def test_basic_takes_a_token_as_the_password(server):
    def ask(user):
        return httpx.get(f"{server.url}/v1/whoami", auth=(user, server.token))

    assert ask("ADMIN").json()["account"] == ask("").json()["account"] == "admin"
    assert "It is for: admin" in refusal(ask("ana"), 401)


@pytest.mark.parametrize("through_server", [False, True])
def test_the_token_commands(server, through_server, tmp_path):
    (tmp_path / "token").write_text(f"{server.token}\n")
    command = Rowtide(server.url if through_server else server.log_url)
    token = ["--token-file", tmp_path / "token", "token"]

    created = command(*token, "create", "ci-bot", "--admin", "--expires", "2d")
    printed = created.stdout
    assert created.stderr == "Made the user ci-bot, an admin.\n"
    server.token_for("ana")
    assert "ALTER USER ana SET (admin = true)" in command.fails(*token, "create", "Ana", "--admin")
    id = re.fullmatch(r"rowtide_([a-z]+)_\w+\n", printed)[1]
    assert whoami(server, printed.strip()).json()["admin"]
    assert f"{id},ci-bot," in command(*token, "list", "--format", "csv").stdout
    command(*token, "revoke", printed.strip() if through_server else id)
    assert whoami(server, printed.strip()).status_code == 401
    assert "cannot name an account" in command.fails(*token, "create", "x'; DROP USER 'admin")


def test_a_server_keeps_its_last_admin(server, db):
    with rowtide.connect(server.url, token=server.token) as admin:

        def refuses(*statements):
            for sql in statements:
                with pytest.raises(rowtide.QueryError, match="leave no admin"):
                    admin.execute(sql)

        admin.execute("CREATE GROUP ops WITH (admin = true)")
        refuses("DROP USER admin", "ALTER USER admin SET (admin = false)")
        admin.execute("ALTER GROUP ops ADD MEMBER admin; ALTER USER admin SET (admin = false)")
        refuses("DROP GROUP ops", "ALTER GROUP ops DROP MEMBER admin", "ALTER GROUP ops SET (admin = false)")
        admin.execute("CREATE USER heir WITH (admin = true); DROP GROUP ops")
    assert [name for name, (_, is_admin, _) in accounts(db).items() if is_admin] == ["heir"]


@pytest.mark.parametrize("holder", ["public", "ops", "ana"])
def test_a_name_that_leads_to_a_dropped_accounts_rows_is_not_given_out_by_accident(db, holder):
    db.execute("CREATE TABLE t (owner TEXT); CREATE USER ana; CREATE USER bo; CREATE GROUP ops")
    db.execute("GRANT SELECT ON t TO ana WHERE owner = current_user; DROP USER bo; CREATE USER bo")
    db.execute(f"REVOKE SELECT ON t FROM ana; GRANT SELECT ON t TO {holder} WHERE owner = current_user")
    db.execute("DROP USER ana")
    for sql in ("USER ana", "SERVICE IF NOT EXISTS ANA", "USER ana WITH (reuse_name = false)"):
        with pytest.raises(rowtide.QueryError, match=r"its rows of main\.t to the new one"):
            db.execute(f"CREATE {sql}")
    db.execute("CREATE USER ana WITH (reuse_name = true); CREATE USER IF NOT EXISTS ana")
    db.execute("DROP USER ana; DROP TABLE t; CREATE TABLE t (owner TEXT); CREATE USER ana")

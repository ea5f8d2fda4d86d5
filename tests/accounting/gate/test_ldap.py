"""Users and members, to and from a real OpenLDAP."""

import subprocess
import uuid

import ldap3
import pytest

import rowtide
from rowtide_agents.accounting.directory import Layout, Server, export_people, import_people
from rowtide_agents.accounting.directory.server import PAGE
from tests.accounting.gate.slapd import ADMIN, PASSWORD, SUFFIX, running
from tests.forking import COMMAND, Forked


@pytest.fixture(scope="module")
def slapd(tmp_path_factory):
    with running(tmp_path_factory.mktemp("slapd")) as started:
        yield started


class Branch:
    """A test's own part of the directory."""

    def __init__(self, slapd, centre):
        self.admin, self.centre = slapd.admin, centre
        self.server = Server(slapd.url, ADMIN, PASSWORD)
        top = f"ou={uuid.uuid4().hex},{SUFFIX}"
        self.layout = Layout(f"ou=people,{top}", f"ou=projects,{top}")
        self.flags = ["--users-base", self.layout.users_base, "--groups-base", self.layout.groups_base]
        for dn in (top, *self.layout[:2]):
            self.admin.add(dn, "organizationalUnit")

    def person(self, uid, rdn=None, **attributes):
        dn = f"{rdn or f'uid={uid}'},{self.layout.users_base}"
        self.admin.add(dn, "inetOrgPerson", {"uid": uid, "cn": uid, "sn": uid} | attributes)
        return dn

    def account(self, uid, gid):
        numbers = {"uidNumber": 1, "gidNumber": gid, "homeDirectory": "/", "cn": uid.title()}
        self.admin.add(f"uid={uid},{self.layout.users_base}", ["account", "posixAccount"], numbers)

    def group(self, cn, **attributes):
        kind = "posixGroup" if "gidNumber" in attributes else "groupOfNames"
        self.admin.add(dn := f"cn={cn},{self.layout.groups_base}", kind, attributes)
        return dn

    def values(self, dn, attribute):
        self.admin.search(dn, "(objectClass=*)", ldap3.BASE, attributes=[attribute])
        return sorted(each.decode() for each in self.admin.response[0]["raw_attributes"][attribute] or ())

    async def pull(self, *, prune=False, dry_run=False, server=None, **layout):
        where = server or self.server, self.layout._replace(**layout)
        return await import_people(self.centre, *where, prune=prune, dry_run=dry_run)

    async def push(self, *, prune=False, dry_run=False, server=None):
        return await export_people(
            self.centre, server or self.server, self.layout, prune=prune, dry_run=dry_run
        )

    async def publish(self, **tables):
        for table, rows in tables.items():
            await self.centre.db.publish(f"accounting.{table}", rows)

    async def rows(self, table, columns):
        return {
            tuple(row.values())
            for row in await self.centre.db.latest(f"SELECT {columns} FROM accounting.{table}")
        }

    async def members(self):
        return await self.rows("members", "project, user_name, machine, role")


@pytest.fixture
def branch(slapd, centre):
    return Branch(slapd, centre)


def member(project, user, machine="*", role="member"):
    return {"project": project, "user_name": user, "machine": machine, "role": role}


async def test_both_kinds_of_user_and_group_are_imported_once(branch):
    ana = branch.person("ana", rdn=r"cn=Lima\, Ana", cn="Lima, Ana", mail="ana@example.org")
    bo = branch.person("bo", displayName="Bo Öberg")
    branch.account("cy", gid=500)
    optics, physics = (f"cn={name},{branch.layout.groups_base}" for name in ("optics", "physics"))
    branch.group("optics", member=[bo.upper(), physics])
    branch.group("physics", member=[optics, f"uid=ghost,{SUFFIX}"], owner=ana, description="Lasers")
    branch.group("biology", gidNumber=500, memberUid=["Bo", "dee", "x" * 201])

    planned = await branch.pull(dry_run=True)
    assert await branch.members() == await branch.rows("users", "name") == set()
    assert await branch.pull() == planned
    assert await branch.rows("users", "name, full_name, email") == {
        ("ana", "Lima, Ana", "ana@example.org"),
        ("bo", "Bo Öberg", None),
        ("cy", "Cy", None),
    }
    assert await branch.rows("projects", "name, title") == {
        ("physics", "Lasers"),
        ("optics", None),
        ("biology", None),
    }
    assert await branch.members() == {
        ("physics", "ana", "*", "pi"),
        *((project, "bo", "*", "member") for project in ("physics", "optics", "biology")),
        *(("biology", user, "*", "member") for user in ("cy", "dee")),
    }
    assert [any(word in each for each in planned.warnings) for word in ("ghost", "xxx", "first members")] == [
        True
    ] * 3
    assert (await branch.pull(prune=True)).changes == []


async def test_an_import_keeps_what_ldap_does_not_know_and_removes_only_when_asked(branch):
    ana, bo = branch.person("ana", mail="new@example.org"), branch.person("bo")
    branch.group("Physics", member=[ana, bo], owner=ana)
    branch.group("biology", gidNumber=1, memberUid="bo")
    await branch.publish(
        users=[
            {"name": "ana", "role": "auditor", "site": "north", "email": "old@example.org"},
            {"name": "left"},
        ],
        projects=[{"name": "physics", "parent": "science", "title": "Lasers"}],
        members=[
            member("physics", "ana", "m1"),
            member("physics", "bo", "m2", "pi"),
            member("physics", "left", "m1"),
            member("physics", "left", "m2"),
            member("biology", "bo", role="pi"),
            member("local", "left"),
        ],
    )
    kept = {("physics", "ana", "m1", "pi"), ("biology", "bo", "*", "pi"), ("local", "left", "*", "member")}
    await branch.pull()
    left = {("physics", "left", machine, "member") for machine in ("m1", "m2")}
    assert await branch.members() == kept | left | {("physics", "bo", "m2", "pi")}
    assert ("ana", "auditor", "north", "new@example.org") in await branch.rows(
        "users", "name, role, site, email"
    )
    assert ("physics", "science", "Lasers") in await branch.rows("projects", "name, parent, title")

    assert "local" in (await branch.pull(prune=True)).warnings[0]
    assert await branch.members() == kept | {("physics", "bo", "m2", "member")}
    assert await branch.rows("users", "name, active") == {("ana", True), ("bo", True), ("left", False)}
    with pytest.raises(rowtide.InputError, match="no users"):
        await branch.pull(prune=True, user_filter="uid=nobody")


async def test_searches_are_paged_and_a_part_is_never_taken_for_the_whole(slapd, branch):
    nobody = Server(slapd.url)
    for number in range(2 * PAGE + 1):
        branch.person(f"u{number}")
    assert len((await branch.pull(server=nobody, dry_run=True)).changes) == 2 * PAGE + 1
    assert len((await branch.pull(user_filter="(uid=u39*)", dry_run=True)).changes) == 11
    for number in range(50):
        branch.person(f"v{number}")
    with pytest.raises(rowtide.Error, match="sizeLimitExceeded"):
        await branch.pull(server=nobody)
    with pytest.raises(rowtide.Error, match="not an LDAP filter"):
        await branch.pull(group_filter="(cn=a")
    with pytest.raises(rowtide.Error, match="noSuchObject"):
        await branch.pull(groups_base=f"ou=typo,{SUFFIX}")

    branch.group("physics", gidNumber=1)
    referral = {"ref": f"{slapd.url}/{SUFFIX}"}
    branch.admin.add(f"ou=far,{branch.layout.groups_base}", ["referral", "extensibleObject"], referral)
    with pytest.raises(rowtide.InputError, match="Part of the directory"):
        await branch.pull(prune=True)
    assert await branch.rows("users", "name") == set()


async def test_any_name_comes_back_from_an_export_as_it_went(branch):
    names = ["a,ou=admins", "b+cn=c", "*)(uid=*", 'q"<>;\\2c', "#1", "Åsa Öberg", "end\\"]
    await branch.publish(
        users=[{"name": name, "full_name": f"Dr {name}", "email": "x@example.org"} for name in names],
        members=[
            member(name, user, role="pi" if name == user else "member") for name in names for user in names
        ],
    )
    planned = await branch.push(dry_run=True)
    assert await branch.push() == planned
    assert (await branch.push(prune=True)).changes == []
    branch.admin.search(branch.layout.users_base, "(objectClass=*)", ldap3.LEVEL)
    assert len(branch.admin.response) == len(names)

    before = await branch.members(), await branch.rows("users", "*")
    await branch.centre.db.execute(
        "DELETE FROM accounting.members WHERE true; DELETE FROM accounting.users WHERE true"
    )
    await branch.pull()
    assert (await branch.members(), await branch.rows("users", "*")) == before


async def test_an_export_adds_to_what_is_there_and_removes_only_when_asked(slapd, branch):
    ana = branch.person("ana", rdn="cn=Ana Lima", cn="Ana Lima", mail="old@example.org", roomNumber="7")
    left = branch.person("left")
    foreign = branch.group("foreign", member=left)
    physics, emptied = branch.group("physics", member=left, owner=left), branch.group("emptied", member=left)
    biology = branch.group("biology", gidNumber=1, memberUid="left")
    await branch.publish(
        users=[
            {"name": "ana", "full_name": "Ana Lima", "email": "new@example.org"},
            {"name": "left", "active": False},
        ],
        members=[
            member("physics", "ana", role="pi"),
            member("biology", "ana", "m1"),
            member("emptied", "left"),
        ],
    )

    def lists():
        places = [(physics, "member"), (physics, "owner"), (biology, "memberUid"), (emptied, "member")]
        return [branch.values(*each) for each in (*places, (foreign, "member"))]

    with pytest.raises(rowtide.Error, match=r"refused the change.* 0 of 3 entries"):
        await branch.push(server=Server(slapd.url))
    await branch.push()
    assert lists() == [[ana, left], [ana, left], ["ana", "left"], [left], [left]]
    assert branch.values(ana, "mail") == ["new@example.org", "old@example.org"]
    await branch.push(prune=True)
    assert lists() == [[ana], [ana], ["ana"], [""], [left]]
    assert (branch.values(ana, "roomNumber"), branch.values(left, "uid")) == (["7"], ["left"])
    assert (await branch.push(prune=True)).changes == []

    await branch.publish(users=[{"name": "Ana"}])
    with pytest.raises(rowtide.InputError, match="cannot tell 'Ana' from 'ana'"):
        await branch.push()


async def test_tls_is_verified(slapd, branch, tmp_path):
    branch.person("ana")
    for url in (slapd.tls_url, slapd.url):
        assert (await branch.pull(server=Server(url, ADMIN, PASSWORD, slapd.ca_file), dry_run=True)).changes
        with pytest.raises(rowtide.Error, match="mismatch"):
            await branch.pull(
                server=Server(url.replace("127.0.0.1", "localhost"), ADMIN, PASSWORD, slapd.ca_file)
            )
    with pytest.raises(rowtide.Error, match="verify failed"):
        await branch.pull(server=Server(slapd.tls_url, ADMIN, PASSWORD))


def test_only_loopback_gets_a_password_in_the_clear(slapd):
    """Making a Server opens nothing."""
    outward = slapd.url.replace("127.0.0.1", "0.0.0.0")
    assert [Server(url, ADMIN, PASSWORD).starts_tls for url in (outward, slapd.url)] == [True, False]
    assert not Server(outward, plain=True).starts_tls
    with pytest.raises(rowtide.SettingsError, match="in the clear"):
        Server(outward, ADMIN, PASSWORD, plain=True)
    with pytest.raises(rowtide.SettingsError, match="must be ldaps://HOST") as refusal:
        Server(slapd.url.replace("//", "//admin:secret@"))
    assert "secret" not in str(refusal.value)


async def test_the_commands_take_the_password_from_a_file_or_the_environment(
    slapd, branch, command, tmp_path, monkeypatch
):
    branch.group("physics", member=branch.person("ana"))
    where = [slapd.url, *branch.flags, "--bind-dn", ADMIN, "--format", "csv"]
    assert "needs a password" in command.fails("accounting", "ldap", "import", *where)
    monkeypatch.setenv("ROWTIDE_LDAP_PASSWORD", "wrong")
    assert "invalidCredentials" in command.fails("accounting", "ldap", "import", *where)
    (file := tmp_path / "password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    done = command("accounting", "ldap", "import", *where, "--password-file", file)
    assert done.stdout.splitlines()[1:] == ["add,user,,ana", "add,project,physics,", "add,member,physics,ana"]

    await branch.publish(members=[member("physics", "bo")])
    monkeypatch.setenv("ROWTIDE_LDAP_PASSWORD", PASSWORD)
    assert command("accounting", "ldap", "export", *where, "--dry-run").stderr == "Would make 2 changes.\n"
    assert command("accounting", "ldap", "export", *where).stderr == "Made 2 changes.\n"


def test_a_missing_library_is_named(slapd, tmp_path):
    arguments = [
        "--url",
        tmp_path,
        "accounting",
        "ldap",
        "import",
        slapd.url,
        "--users-base=",
        "--groups-base=",
    ]
    with Forked(
        f"import sys; sys.modules['ldap3'] = None; {COMMAND}", *arguments, stderr=subprocess.PIPE
    ) as child:
        assert child.communicate()[1] == b"Error: LDAP needs ldap3: pip install 'rowtide[ldap]'\n"

"""A catalog, real folders and a clock that tests move, with the agents' work done a step at a time."""

import shutil
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random

import pytest

from rowtide_agents.applications import Shift, Site
from rowtide_agents.data.agents import deletions, judge, transfers, transmogrifier, undertaker
from rowtide_agents.data.agents.reaper import reap
from rowtide_agents.data.application import open_catalog
from rowtide_agents.data.catalog.rows import File, Rse
from rowtide_agents.data.checksums import digest_of
from rowtide_agents.data.keeping.holdings import holdings
from rowtide_agents.data.operations import OPERATIONS, downloads, uploads
from rowtide_agents.data.operations.actor import Actor, Known
from rowtide_agents.data.operations.operation import Office, Page, checked
from rowtide_agents.data.paths import HASH, stored_path

START = datetime(2027, 3, 1, 9, tzinfo=UTC)
USERS = {name: Known(name, f"id-{name}", False) for name in ("ana", "ben", "physics")}
ROOM = transfers.Room(1000, 1000, 0)

on_both_catalogs = pytest.mark.parametrize("rig", ["sqlite", "postgres"], indirect=True)


@contextmanager
def on_duty(rig, agent):
    with closing(agent(Shift(rig.catalog, lambda: None, None))) as duty:
        duty.step()
        yield duty


class Caller:
    """Each operation is a method. A listing gives all of its pages' items."""

    def __init__(self, office):
        self.office = office

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            answer = OPERATIONS[name](self.office, *arguments, **keywords)
            if not isinstance(answer, Page):
                return answer
            return answer.items + (
                call(*arguments, **keywords | {"after": answer.after}) if answer.after else []
            )

        if name not in OPERATIONS:
            raise AttributeError(name)
        return call

    def upload(self, did, rse, content=None, **terms):
        """`content` is bytes or a size, and by default the DID itself."""
        content = did.encode() if content is None else b"x" * content if isinstance(content, int) else content
        upload = checked(uploads.Upload, {"did": did, "rse": rse, **digest_of([content])._asdict(), **terms})
        return uploads.put(self.office, upload, [content])

    def fill(self, dataset, rse, *sizes):
        """Uploads a file of each size to the dataset, and gives their DIDs."""
        dids = [f"{dataset}.{number}" for number in range(len(sizes))]
        for did, size in zip(dids, sizes, strict=True):
            self.upload(did, rse, size, dataset=dataset)
        return dids

    def download(self, did, rse):
        content = b"".join(downloads.get(self.office, did, rse)[1])
        downloads.record_uses(self.office)
        return content


class Rig(Caller):
    """It calls as an admin."""

    def __init__(self, folder, url=None, seed=0):
        self.folder, self.now = folder, START
        self.catalog = open_catalog(Site("test", url or f"sqlite:///{folder}/catalog.sqlite"))
        self.catalog.clock, self.catalog.random = (lambda: self.now), Random(seed)
        self.catalog.create()
        super().__init__(Office(self.catalog, Actor(directory=USERS.get)))

    def user(self, name, groups=()):
        ids = frozenset(USERS[each].id for each in groups)
        return Caller(Office(self.catalog, Actor(USERS[name], ids, False, USERS.get)))

    def store(self, name, *, capacity=None, min_free=0, type="DISK", **attributes):
        url = str(self.folder / name)
        return self.add_rse(name, url, attributes=attributes, capacity=capacity, min_free=min_free, type=type)

    def path(self, did, rse):
        return self.folder / rse / stored_path(did, HASH)

    def holders(self, did):
        """The stores in which the file really lies."""
        return [rse.rse for rse in self.list_rses() if self.path(did, rse.rse).exists()]

    def break_writing(self, rse):
        shutil.rmtree(self.folder / rse / ".rowtide" / "drafts")
        (self.folder / rse / ".rowtide" / "drafts").touch()

    def mend_writing(self, rse):
        (self.folder / rse / ".rowtide" / "drafts").unlink()
        (self.folder / rse / ".rowtide" / "drafts").mkdir()

    def register(self, dataset, rse, count):
        """Many files, quickly: they are in the catalog, and not in the store."""
        self.add_dataset(dataset)
        dids, digest = [f"{dataset}.{number}" for number in range(count)], digest_of([b"x"])
        with self.catalog.writing() as work:
            for did in dids:
                work.add(File(did, *did.split(":"), "AVAILABLE", *digest, "admin", self.now))
            with holdings(work, dids) as held:
                for holding in held.values():
                    holding.arrive(rse, uploader="admin")
        self.attach(dataset, dids)

    def unmount(self, rse):
        """An empty folder is left in its place."""
        (self.folder / rse).rename(self.folder / f"{rse}.away")
        (self.folder / rse).mkdir()

    def mount(self, rse):
        (self.folder / rse).rmdir()
        (self.folder / f"{rse}.away").rename(self.folder / rse)

    def places(self, rule):
        """Where its locks are."""
        return sorted({lock.rse for lock in self.list_locks(rule.id)})

    def state(self, rule):
        return self.get_rule(rule.id).state

    def rows(self, kind, *where):
        with self.catalog.reading() as work:
            return work.find(kind, *where)

    def advance(self, **duration):
        self.now += timedelta(**duration)

    def act(self, agent):
        """One transaction of the Judge, the Transmogrifier or the Undertaker."""
        with self.catalog.writing() as work:
            agent.act(work)

    def claim(self):
        with self.catalog.writing() as work:
            drafts = transfers.take_back(work, every=False)
            jobs = transfers.claim(work, dict.fromkeys(transfers.destinations(work), ROOM))
        assert all(draft.claim for draft in drafts)
        return jobs

    def record(self, jobs):
        with self.catalog.writing() as work:
            transfers.record(work, jobs)

    def convey(self):
        for job in (jobs := self.claim()):
            job.run()
        self.record(jobs)

    def reap(self):
        with self.catalog.reading() as work:
            dues = {rse.rse: deletions.due_at(work, rse) for rse in work.find(Rse, Rse.c.can_delete)}
        for rse, due in dues.items():
            if due and due <= self.now:
                reap(self.catalog, rse)

    def settle(self, *, but=()):
        """Every agent works until none has anything due. Time passes only for leases."""
        steps = {
            "transmogrifier": partial(self.act, transmogrifier),
            "undertaker": partial(self.act, undertaker),
            "judge": partial(self.act, judge),
            "conveyor": self.convey,
            "reaper": self.reap,
        }
        for _ in range(500):
            if not (busy := self.catalog.busy() & steps.keys() - set(but)):
                return
            commits = self.catalog.commits
            for name in (name for name in steps if name in busy):
                steps[name]()
            if self.catalog.commits == commits:
                self.advance(seconds=1)
        raise AssertionError(f"{busy} never came to rest.")

    def run_for(self, *, every=timedelta(seconds=30), but=(), **duration):
        end = self.now + timedelta(**duration)
        while self.now < end:
            self.settle(but=but)
            self.now += every
        self.settle(but=but)

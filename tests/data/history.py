"""Random things that happen to a catalog: what users ask, what goes wrong, and each part of the agents' work."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random

from rowtide.errors import AlreadyExists, Error, Forbidden, InputError, LimitExceeded, NotFound
from rowtide_agents.data.agents import auditor, deletions, judge, transfers, transmogrifier, undertaker
from rowtide_agents.data.agents.crews import Crew, Leash
from rowtide_agents.data.catalog.rows import Rse
from rowtide_agents.data.paths import HASH, stored_path
from rowtide_connectors.storage import StorageError
from tests.data import invariants

TIERS = {"A": 1, "B": 1, "C": 2, "D": 2}
EXPRESSIONS = {"*": "ABCD", "tier=1": "AB", "tier=2": "CD", "*\\A": "BCD", "B|C": "BC", "A": "A", "D": "D"}
"""And what each matches while the stores have those tiers."""


class Crash(Exception):
    pass


@dataclass
class Round:
    """Of a Reaper, between two of its parts."""

    deletions: list
    began: datetime
    part: str = "look"
    marked_at: datetime | None = None
    trusted: frozenset = frozenset()
    """The files whose copies the catalog had called good."""


def happens(weight):
    def mark(method):
        method.weight = weight
        return method

    return mark


class History:
    def __init__(self, rig, seed):
        self.rig, self.random, self.reached, self.steps = rig, Random(seed), Counter(), []
        self.contents, self.jobs, self.ended_jobs, self.rounds = {}, [], [], []
        self.damaged, self.harmed_at, self.disguised = set(), {}, set()
        self.broken, self.unmounted = set(), set()
        self.replay = invariants.Replay(rig.catalog)
        self._commits_to_crash = None
        self._restate, rig.catalog._before_commit = rig.catalog._before_commit, self._before_commit
        rig.catalog.random = Random(seed)
        for name, tier in TIERS.items():
            rig.store(name, tier=tier, share=tier, greedyDeletion=name in "AC")
        rig.update_scope("s", owner="physics")
        self.users = [rig, rig, rig.user("ana", ["physics"]), rig.user("ben", ["physics"])]
        for account in ("ana", "ben"):
            rig.set_quota(account, "*", 600)
        self.rows = invariants.snapshot(rig)

    def step(self):
        kinds = [each for each in vars(History).values() if hasattr(each, "weight")]
        [kind] = self.random.choices(kinds, [each.weight for each in kinds])
        self.steps.append(kind.__name__)
        self.rig.advance(milliseconds=self.pick([1, 1, 300, 3000]))
        self._commits_to_crash = self.pick([0, 0, 1]) if self.chance(0.06) else None
        try:
            kind(self)
        except Crash:
            self.reached["crash"] += 1
        self._commits_to_crash = None
        self.check()

    def _before_commit(self, work):
        self._restate(work)
        if self._commits_to_crash == 0:
            work.finish()
            raise Crash
        if self._commits_to_crash:
            self._commits_to_crash -= 1

    def check(self):
        before, self.rows = self.rows, invariants.check(invariants.snapshot(self.rig))
        self.replay.check(rows := self.rows)
        self.damaged = {each for each in self.damaged if not self.is_good(*each)}
        for key, replica in rows.replicas.items():
            assert replica.state != "AVAILABLE" or key in self.damaged or self.is_good(*key), replica
        for did, file in rows.files.items():
            assert file.state != "LOST" or did in self.harmed_at, file
        for did in rows.retired.keys() - before.retired.keys():
            assert (before.files | before.collections)[did].expires_at <= self.rig.now
        self.reached.update({each.state for each in (*rows.rules.values(), *rows.files.values())})
        self.reached.update(each.type for each in self.replay.events)
        self.reached["recovery"] += sum(
            (each.type, each.detail) == ("transfer-done", "Recovery") for each in self.replay.events
        )
        self.replay.events.clear()

    def path(self, did, rse):
        return self.rig.folder / (f"{rse}.away" if rse in self.unmounted else rse) / stored_path(did, HASH)

    def is_good(self, did, rse):
        return (path := self.path(did, rse)).exists() and path.read_bytes() == self.contents[did]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, items, otherwise=None):
        return self.random.choice(items) if (items := list(items)) else otherwise

    def file(self):
        return self.pick(sorted(self.rows.files), "s:none")

    def collection(self, *types):
        found = (did for did, each in self.rows.collections.items() if each.type in types or not types)
        return self.pick(sorted(found), "s:none")

    def did(self):
        return self.file() if self.chance(0.3) else self.collection()

    def new_name(self):
        return f"s:n{len(self.steps)}"

    def good_copy(self):
        return self.pick(sorted(key for key, each in self.rows.replicas.items() if each.state == "AVAILABLE"))

    def ask(self, operation, *arguments, by=None, **keywords):
        """One that is refused, or that fails before its commit, changes nothing but a name's reservation."""
        self.steps[-1] += f" {operation} {arguments} {keywords}"
        before = self.rows
        try:
            getattr(by or self.pick(self.users), operation)(*arguments, **keywords)
        except (AlreadyExists, Forbidden, InputError, LimitExceeded, NotFound, StorageError, Crash) as error:
            ignored = {"reservations": None} if isinstance(error, Crash) else {}
            assert vars(invariants.snapshot(self.rig)) | ignored == vars(before) | ignored
            self.reached["crash" if ignored else "refusal"] += 1
        else:
            self.reached[operation] += 1

    @happens(10)
    def upload(self):
        did = self.pick(self.contents) if len(self.contents) > 3 and self.chance(0.3) else self.new_name()
        content = self.contents.setdefault(did, self.random.randbytes(self.pick([0, 10, 30, 50, 90])))
        dataset = self.pick([None, f"{self.new_name()}.set", *[self.collection("DATASET")] * 5])
        metadata = {"events": self.random.randrange(9), "kind": self.pick(["raw", "cooked"])}
        self.ask("upload", did, self.pick(TIERS), content, dataset=dataset, metadata=metadata)

    @happens(1.5)
    def add_container(self):
        self.ask("add_container", self.new_name(), monotonic=self.chance(0.1))

    @happens(7)
    def attach(self):
        parent, child = self.collection("CONTAINER"), self.collection
        if self.chance(0.5):
            parent, child = self.collection("DATASET"), self.file
        self.ask("attach", parent, [child(), child()], ignore_duplicates=self.chance(0.8))

    @happens(3)
    def detach(self):
        parent, child = self.pick(sorted(self.rows.contents), ("s:none", "s:none"))
        self.ask("detach", parent, [child])

    @happens(0.4)
    def close(self):
        self.ask(self.pick(["close_collection", "make_monotonic"]), self.collection())

    @happens(1)
    def describe(self):
        self.ask("set_metadata", self.file(), {"events": self.random.randrange(9), "kind": "raw"})

    @happens(1.2)
    def end(self):
        if self.rows.expiries and self.chance(0.2):
            self.ask("erase", self.pick(sorted(self.rows.expiries)), undo=True)
        elif self.chance(0.5):
            self.ask("erase", self.did(), recursive=self.chance(0.3), now=self.chance(0.7))
        else:
            self.ask("set_lifetime", self.did(), self.pick([5, 4000, "forever"]), recursive=self.chance(0.2))

    def terms(self):
        return {
            "rses": (rses := self.pick(EXPRESSIONS)),
            "copies": self.random.randint(1, min(3, len(EXPRESSIONS[rses]))) + self.chance(0.05),
            "grouping": self.pick(["ALL", "DATASET", "NONE"]),
            "weight": self.pick([None, None, "share"]),
            "sources": self.pick(EXPRESSIONS) if self.chance(0.2) else None,
            "lifetime": self.pick([None, None, None, 30, 5000]),
            "purge": self.chance(0.4),
        }

    @happens(7)
    def add_rule(self):
        self.ask("add_rule", self.did(), locked=self.chance(0.05), **self.terms())

    @happens(7)
    def change_rule(self):
        operation, terms = self.pick(
            [
                ("remove_rule", {"now": True, "purge": self.chance(0.5)}),
                ("remove_rule", {"now": self.chance(0.5)}),
                ("move_rule", {"rses": self.pick(EXPRESSIONS)}),
                ("update_rule", {"suspended": self.chance(0.5)}),
                ("update_rule", {"retry": True, "locked": self.pick([None, None, False])}),
                ("explain_rule", {}),
            ]
        )
        self.ask(operation, self.pick(sorted(self.rows.rules), "none"), **terms)

    @happens(2)
    def reduce(self):
        rules = (
            each for _, each in sorted(self.rows.rules.items()) if each.copies > 1 and each.state == "OK"
        )
        if rule := self.pick(rules):
            self.ask("update_rule", rule.id, copies=rule.copies - 1)

    @happens(1.5)
    def release(self):
        self.ask("release_uploads", self.did(), self.pick(TIERS), purge=self.chance(0.5))

    @happens(1)
    def set_quota(self):
        limit, total = self.pick([100, 400, 2000, "unlimited"]), self.chance(0.3)
        self.ask(
            "set_quota", self.pick(["ana", "ben"]), self.pick(EXPRESSIONS), limit, total=total, by=self.rig
        )

    @happens(1)
    def subscribe(self):
        if (name := self.pick(["one", "two"])) not in self.rows.subscriptions:
            filter = self.pick(
                [{"kind": "raw"}, {"did_type": "DATASET", "split_rule": True}, {"pattern": ".*3"}]
            )
            terms = {"rules": [self.terms()], "account": self.pick(["ana", "admin"]), "filter": filter}
            self.ask("add_subscription", name, retroactive=self.chance(0.5), by=self.rig, **terms)
        elif self.chance(0.5):
            self.ask("remove_subscription", name, by=self.rig)
        else:
            self.ask("update_subscription", name, rules=[self.terms()], active=self.chance(0.7), by=self.rig)

    @happens(2.5)
    def change_store(self):
        changes = [{flag: self.chance(0.6)} for flag in ("can_read", "can_write", "can_delete")]
        changes += [
            {"can_read": True, "can_write": True, "can_delete": True},
            {"attributes": {"tier": self.pick([1, 2]), "share": self.pick([0, 1, 5])}},
            {"capacity": self.pick([300, 900]), "min_free": self.pick([0, 200])},
        ]
        self.ask("update_rse", self.pick(TIERS), by=self.rig, **self.pick(changes))

    @happens(2)
    def download(self):
        if copy := self.good_copy():
            try:
                assert self.rig.download(*copy) == self.contents[copy[0]]
            except Error:
                is_shut = copy[1] in self.unmounted or not self.rows.rses[copy[1]].can_read
                assert is_shut or copy in self.damaged or self.rows.files[copy[0]].state == "ERASED"

    @happens(2.5)
    def check_store(self):
        with suppress(StorageError):
            self._check_all(self.pick(TIERS), quick=self.chance(0.3))

    @happens(1)
    def audit(self):
        auditor.audit(self.rig.catalog, self.pick(TIERS), Crew("audit"), Leash())

    def _check_all(self, rse, **terms):
        after = [""]
        while after:
            after = self.rig.check_copies(rse, after=after, **terms).after

    @happens(2.5)
    def damage(self):
        if not (copy := self.good_copy()):
            return
        did, harm = copy[0], self.pick(["delete", "lengthen", "flip", "declare"])
        self.harmed_at[did] = self.rig.now
        if harm == "declare":
            self.ask("declare_bad", *copy, by=self.rig)
            return
        self.damaged.add(copy)
        if harm == "delete":
            self.path(*copy).unlink(missing_ok=True)
        elif harm == "flip" and self.contents[did]:
            self.path(*copy).write_bytes(bytes(each ^ 1 for each in self.contents[did]))
            self.disguised.add(did)
        else:
            self.path(*copy).write_bytes(self.contents[did] + b"!")

    @happens(2)
    def break_or_mend(self):
        if self.broken | self.unmounted:
            self._mend_stores()
        elif self.chance(0.5):
            self.broken.add(rse := self.pick(TIERS))
            self.rig.break_writing(rse)
        else:
            self.unmounted.add(rse := self.pick(TIERS))
            self.rig.unmount(rse)

    def _mend_stores(self):
        while self.broken:
            self.rig.mend_writing(self.broken.pop())
        while self.unmounted:
            self.rig.mount(self.unmounted.pop())

    @happens(4)
    def wait(self):
        self.rig.advance(seconds=self.pick([10, 10, 70, 70, 70, 700, 4000, 90_000, 15 * 86_400]))

    @happens(14)
    def clerk(self):
        self.rig.act(self.pick([judge, judge, judge, transmogrifier, undertaker]))

    @happens(4)
    def convey(self):
        self.rig.convey()

    @happens(4)
    def claim(self):
        if self.chance(0.2):
            with self.rig.catalog.writing() as work:
                transfers.take_back(work, every=True)
        self.jobs += self.rig.claim()

    def _take_some(self, items):
        taken = [each for each in items if self.chance(0.7)]
        items[:] = [each for each in items if each not in taken]
        return [each for each in taken if not self.chance(0.1)]

    @happens(4)
    def copy(self):
        if self.chance(0.3):
            with self.rig.catalog.writing() as work:
                transfers.renew(work, self.jobs)
        for job in self._take_some(self.jobs):
            job.run()
            assert job.error or self.is_good(job.did, job.target.name)
            self.ended_jobs.append(job)

    @happens(4)
    def record(self):
        jobs, claims = self._take_some(self.ended_jobs), {each.claim for each in self.rows.transfers.values()}
        self.reached["stale transfer"] += sum(job.claim not in claims for job in jobs)
        self.rig.record(jobs)

    @happens(14)
    def reap(self):
        """A round is begun, taken a part or two further, or cut off."""
        if not self.rounds or self.chance(0.25):
            with self.rig.catalog.reading() as work:
                chosen = [deletions.choose(work, rse) for rse in work.find(Rse, order=[Rse.c.rse])]
            self.rounds += [Round(each, self.rig.now) for each in chosen if each][: 4 - len(self.rounds)]
        if round := self.pick(self.rounds):
            self.rounds.remove(round)
            for _ in range(self.pick([1, 1, 2, 4])):
                round.part = round.part and getattr(self, f"_{round.part}")(round)
            if round.part and not self.chance(0.08):
                self.rounds.append(round)

    def _look(self, round):
        for deletion in round.deletions:
            deletion.look()
        return "mark"

    def _mark(self, round):
        with self.rig.catalog.writing() as work:
            round.deletions, round.marked_at = deletions.mark(work, round.deletions), work.now
        states = {each.did: self.rows.replicas[each.did, each.depot.name].state for each in round.deletions}
        if round.deletions and self.chance(0.3):
            self._want(self.pick(round.deletions))
        round.trusted = {did for did, state in states.items() if state in ("AVAILABLE", "BEING_DELETED")}
        return "delete"

    def _want(self, deletion):
        """A rule asks for the very copy that is about to be deleted."""
        self.rows = invariants.snapshot(self.rig)
        self.ask("add_rule", deletion.did, copies=1, rses=deletion.depot.name, lifetime=600, by=self.rig)
        self.rig.convey()

    def _delete(self, round):
        for deletion in round.deletions:
            did, was_good = deletion.did, self.is_good(deletion.did, deletion.depot.name)
            # Its deadline is by the machine's own clock.
            if self.rig.now - round.marked_at < timedelta(seconds=deletions._DELETING_SECONDS):
                deletion.run()
            # Where two copies will be left the Reaper sees only a size, and only as it was when it looked.
            is_excused = (did in self.disguised and not deletion.has_read) or self.harmed_at.get(
                did, round.began
            ) > round.began
            if was_good and did in round.trusted and did not in self.rows.retired and not is_excused:
                assert any(self.is_good(did, rse) for rse in TIERS), f"The last good copy of {did} has gone."
        return "record"

    def _record(self, round):
        with self.rig.catalog.writing() as work:
            deletions.record(work, round.deletions)

    def mend_everything(self):
        rig = self.rig
        self._mend_stores()
        for name, tier in TIERS.items():
            opened = dict.fromkeys(("can_read", "can_write", "can_delete"), True)
            rig.update_rse(name, attributes={"tier": tier}, capacity="unlimited", min_free=0, **opened)
        for quota in self.rows.quotas.values():
            rig.set_quota(quota.account, quota.rses, "unlimited", total=quota.is_total)
        for _ in range(3):
            rig.advance(hours=9)
            for name in TIERS:
                self._check_all(name)
            for rule in rig.list_rules(state="SUSPENDED"):
                rig.update_rule(rule.id, retry=True)
            rig.settle()
        self.rows = invariants.check(invariants.snapshot(rig))
        self.replay.check(self.rows)

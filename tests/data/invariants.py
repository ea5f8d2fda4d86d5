"""What must always be true of a catalog, worked out from its raw rows with none of the product's logic."""

from collections import Counter, defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from rowtide.connectors.events import Op
from rowtide_agents.data.catalog.mapping import KINDS


def snapshot(rig):
    """Each table's rows, by their keys."""
    with rig.catalog.reading() as work:
        tables = {
            name: {_key(kind.layout.key_of(row)): row for row in work.read(kind, kind.layout.table.select())}
            for name, kind in KINDS.items()
            if kind.layout.key
        }
    return SimpleNamespace(**tables)


def _key(parts):
    return parts[0] if len(parts) == 1 else parts


@contextmanager
def refused(rig, error, match):
    """And nothing has changed."""
    before = snapshot(rig)
    with pytest.raises(error, match=match):
        yield
    assert snapshot(rig) == before


def files_under(rows, did):
    if did in rows.files:
        return {did}
    return {file for parent, child in rows.contents if parent == did for file in files_under(rows, child)}


def check(rows):
    for part in (_check_names, _check_rules, _check_replicas, _check_totals):
        part(rows)
    return rows


def _check_names(rows):
    live = {did: each for did, each in (rows.files | rows.collections).items() if did not in rows.retired}
    assert not rows.files.keys() & rows.collections.keys()
    assert {did for did, file in rows.files.items() if file.state == "ERASED"} == (
        rows.files.keys() | rows.collections.keys()
    ) - live.keys()
    for (parent, child), content in rows.contents.items():
        assert content.is_file == (child in rows.files) == (rows.collections[parent].type == "DATASET")
        assert child in live
        assert not content.is_file or rows.files[child].state == "AVAILABLE"
    assert not rows.gaps.keys() & rows.contents.keys()
    assert {parent for parent, _ in rows.gaps} == {
        did for did, each in rows.collections.items() if each.is_incomplete
    }
    assert all(child not in live or live[child].state == "LOST" for _, child in rows.gaps)
    assert rows.expiries.keys() == {did for did, each in live.items() if each.expires_at}
    assert {did for did, _ in (*rows.metadata, *rows.matches)} | rows.arrivals.keys() <= live.keys()
    waiting = Counter(each.subscription for each in rows.matches.values() if each.due_at)
    assert waiting == Counter({name: each.waiting for name, each in rows.subscriptions.items()})


def _check_rules(rows):
    assert {
        each.rule_id for each in (rows.locks | rows.pending | rows.placements).values()
    } <= rows.rules.keys()
    for rule in rows.rules.values():
        locks = [each for each in rows.locks.values() if each.rule_id == rule.id]
        pending = {each.did: each.is_unplaced for each in rows.pending.values() if each.rule_id == rule.id}
        states = Counter(each.state for each in locks)
        assert states == Counter(OK=rule.locks_ok, REPLICATING=rule.locks_replicating, STUCK=rule.locks_stuck)
        assert {each.account for each in locks} <= {rule.account}
        if rule.state == "REMOVING":
            continue
        assert rule.did not in rows.retired
        assert not rule.child_id or rule.child_id in rows.rules
        assert Counter(pending.values()) == Counter({True: rule.files_unplaced, False: rule.files_pending})
        # A lock's key has its store, so these are on distinct stores.
        settled = Counter(each.did for each in locks if each.did not in pending)
        assert settled == dict.fromkeys(files_under(rows, rule.did) - pending.keys(), rule.copies), rule
        if rule.state != "SUSPENDED":
            is_stuck, is_moving = states["STUCK"] or any(pending.values()), states["REPLICATING"] or pending
            assert rule.state == ("STUCK" if is_stuck else "REPLICATING" if is_moving else "OK")
            assert not is_stuck or (rule.retry_at and rule.stuck_at and rule.error), rule
            assert rule.state != "OK" or not (rule.retry_at or rule.stuck_at or rule.error)


def _check_replicas(rows):
    locks = defaultdict(list)
    for lock in rows.locks.values():
        locks[lock.did, lock.rse].append(lock.state)
    assert locks.keys() <= rows.replicas.keys()
    assert rows.transfers.keys() == {key for key, each in rows.replicas.items() if each.state == "COPYING"}
    for key, replica in rows.replicas.items():
        file, is_kept = rows.files[replica.did], bool(replica.locks or replica.uploader)
        assert (replica.locks, replica.bytes) == (len(locks[key]), file.bytes)
        assert set(locks[key]) <= {{"AVAILABLE": "OK", "COPYING": "REPLICATING"}.get(replica.state, "STUCK")}
        assert bool(replica.tombstone) == (not is_kept and replica.state != "COPYING"), replica
        lockers = {each.account for each in rows.locks.values() if (each.did, each.rse) == key}
        assert not (replica.uploader and lockers & {replica.uploader, rows.scopes[file.scope].owner, "admin"})
        assert not is_kept or (file.state == "AVAILABLE" and replica.state != "BEING_DELETED"), replica
        assert is_kept or key not in rows.transfers or rows.transfers[key].state == "RUNNING", replica
    good = Counter(each.did for each in rows.replicas.values() if each.state == "AVAILABLE")
    for did, file in rows.files.items():
        assert file.state == "ERASED" or (file.state == "AVAILABLE") == bool(good[did]), file


def _check_totals(rows):
    for did, collection in rows.collections.items():
        files = [rows.files[each] for each in files_under(rows, did)]
        totals = len(files), sum(each.bytes for each in files), sum(each.events for each in files)
        assert (collection.files, collection.bytes, collection.events) == totals, collection
    for name, rse in rows.rses.items():
        sizes = [
            each.bytes for each in rows.replicas.values() if each.rse == name and each.state != "UNAVAILABLE"
        ]
        assert (rse.files, rse.bytes) == (len(sizes), sum(sizes)), rse
    counted, due = Counter(), Counter()
    for (account, rse), usage in rows.usage.items():
        counted.update(
            {(account, rse, name): getattr(usage, name) for name in ("files", "bytes", "uploaded_bytes")}
        )
    for lock in rows.locks.values():
        due.update({(lock.account, lock.rse, "files"): 1, (lock.account, lock.rse, "bytes"): lock.bytes})
    for replica in (each for each in rows.replicas.values() if each.uploader):
        due[replica.uploader, replica.rse, "uploaded_bytes"] += replica.bytes
    assert counted == due


class Replay:
    """The published tables, as the outbox alone makes them."""

    def __init__(self, catalog):
        self.tables, self.events = defaultdict(dict), []
        self._catalog, self._position = catalog, ""

    def catch_up(self):
        is_last = False
        while not is_last:
            batches, self._position, is_last = self._catalog.unpublished(self._position)
            for changes in batches:
                self._apply(KINDS[changes.table], changes)
        return self

    def _apply(self, kind, changes):
        table = self.tables[changes.table]
        for values, op in zip(changes.rows.to_pylist(maps_as_pydicts="strict"), changes.ops, strict=True):
            if not (key := kind.layout.key_of(row := kind(**values))):
                self.events.append(row)
            elif op == Op.DELETE:
                table.pop(_key(key), None)
            else:
                table[_key(key)] = row

    def check(self, rows):
        self.catch_up()
        for name, stored in vars(rows).items():
            published = self.tables[name]
            if name == "transfers":
                published = {key: each for key, each in published.items() if not each.ended_at}
            assert published == (stored if KINDS[name].layout.is_published else {}), name

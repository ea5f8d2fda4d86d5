"""The store is held equal to a dict."""

import random

import pytest

from rowtide.arrays import binary
from rowtide.state import Store, manifest, scratch, scratch_state
from rowtide.state.runs import Run


def pairs(entries):
    return list(zip(entries.keys.to_pylist(), entries.values.to_pylist(), strict=True))


def expected_scan(model, ranges, limit, reverse):
    keys, found = sorted(model, reverse=reverse), set()
    for low, high in ranges:
        found.update([key for key in keys if low <= key < high][:limit])
    return [(key, model[key]) for key in sorted(found)]


@pytest.mark.parametrize("seed", range(6))
def test_it_behaves_as_a_dict(tmp_path, seed):
    rng, model = random.Random(seed), {}
    page_bytes, flush_bytes = rng.choice([200, 1000]), rng.choice([500, 5000])
    store = Store(tmp_path, page_bytes=page_bytes, flush_bytes=flush_bytes, dead_stretch=rng.choice([1, 4]))
    stems = [b"shared"] if seed % 2 else [b"", b"\0", b"a long stem of a key"]

    def key():
        return rng.choice(stems) + bytes(rng.choices(b"\0\1a\xff", k=rng.choice([0, 1, 2, 3, 4, 4, 4, 4])))

    for turn in range(150):
        keys = [key() for _ in range(1200 if turn % 70 == 0 else rng.choice([0, 1, 3, 10, 40]))]
        if turn % 7 == 6:
            keys = sorted(model)[rng.randrange(len(model) + 1) :][:30]
        dying = rng.choice([0, 0.3, 1])
        values = [None if rng.random() < dying else rng.randbytes(rng.randrange(4)) for _ in keys]
        store.put(binary(keys), binary(values))
        model = {k: v for k, v in (model | dict(zip(keys, values, strict=True))).items() if v is not None}

        ranges = [(key(), key()) for _ in range(rng.choice([0, 1, 2, 8]))]
        limit, reverse = rng.choice([None, 0, 1, 2, 7]), rng.random() < 0.5
        lows, highs = binary([low for low, _ in ranges]), binary([high for _, high in ranges])
        found = store.scan(lows, highs, limit=limit, reverse=reverse)
        assert pairs(found) == expected_scan(model, ranges, limit, reverse)

        keys = [key() for _ in range(1200 if turn % 50 == 0 else rng.choice([0, 1, 30]))]
        assert store.get(binary(keys)).to_pylist() == [model.get(each) for each in keys]
    assert pairs(store.scan(binary([b""]), binary([b"\xff" * 9]))) == sorted(model.items())
    store.close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("reverse", [False, True])
def test_a_queue_does_not_reread_what_it_has_removed(tmp_path, monkeypatch, reverse):
    store, looked_at, read = Store(tmp_path, page_bytes=4000, flush_bytes=9000, dead_stretch=8), [], Run.read
    monkeypatch.setattr(Run, "read", lambda run, rows: looked_at.append(len(rows)) or read(run, rows))
    keys = [number.to_bytes(4) for number in range(5000)]
    store.put(binary(keys), binary(keys))
    for key in sorted(keys, reverse=reverse)[:200]:
        head = store.scan(binary([b""]), binary([b"\xff"]), limit=1, reverse=reverse)
        assert pairs(head) == [(key, key)]
        store.put(head.keys, binary([None]))
    assert max(looked_at) < 20


def test_scratch_that_a_dead_process_left_is_removed_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch_state():
        [living] = tmp_path.iterdir()
        (abandoned := living.with_name(f"{living.name}-too")).mkdir()
        (abandoned / "page.arrow").touch()
        scratch._remove_abandoned.cache_clear()
        with scratch_state():
            assert (living.exists(), abandoned.exists()) == (True, False)
    assert list(tmp_path.iterdir()) == []


def test_removing_everything_frees_the_room():
    keys = binary([number.to_bytes(4) for number in range(5000)])
    with scratch_state() as state:
        state.put(keys, keys)
        assert state.size >= 8 * 5000
        state.put(keys, binary([None] * 5000))
        assert state.size == 0


@pytest.mark.parametrize("content", [b'{"format": 2}', b"[]", b"{"])
def test_a_saved_copy_that_is_too_new_or_damaged_counts_as_none(tmp_path, content):
    store = Store(tmp_path)
    store.put(binary([b"k"]), binary([b"v"]))
    manifest.save(store, tmp_path, "note")
    assert manifest.load(tmp_path)[1] == "note"
    (tmp_path / "manifest.json").write_bytes(content)
    loaded, note = manifest.load(tmp_path)
    assert (loaded.size, note, list(tmp_path.iterdir())) == (0, None, [])

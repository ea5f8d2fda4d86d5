import pyarrow as pa
import pytest

from rowtide.publishing.expansion import bounded_pieces, expanded_size

TEXTS = ["x" * 1000, None, "y" * 3000]


@pytest.mark.parametrize(
    "array",
    [
        *(pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_binary(), pa.string_view())),
        pa.array(TEXTS).dictionary_encode(),
        pa.DictionaryArray.from_arrays([0, None, 2], pa.array(TEXTS, pa.string_view())),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3], TEXTS),
        *(pa.array([[text] for text in TEXTS], kind) for kind in (None, pa.list_(pa.string(), 1))),
        pa.array([[("k", text)] for text in TEXTS], pa.map_(pa.string(), pa.string())),
        pa.array([{"a": text, "b": None} for text in TEXTS]),
        pa.UnionArray.from_sparse(pa.array([0, 0, 0], pa.int8()), [pa.array(TEXTS)]),
        pa.array(TEXTS, pa.json_()),
    ],
    ids=lambda array: str(array.type)[:30],
)
def test_a_slice_is_measured_by_its_own_values(array):
    assert 1000 < expanded_size(array[:1]) < 1100
    assert expanded_size(array[1:2]) < 100
    assert 3000 < expanded_size(array[2:]) < 3100
    assert expanded_size(array[:0]) == 0


def test_pieces_hold_every_row_in_order():
    sites = pa.DictionaryArray.from_arrays([0, 1, 0] * 100, ["short", "x" * 1_000_000])
    batch = pa.record_batch({"n": range(300), "site": sites})
    pieces = list(bounded_pieces(batch))
    assert pa.concat_batches(pieces)["n"] == batch["n"]
    assert max(piece["site"].dictionary_decode().nbytes for piece in pieces) <= 8 * 1024**2

"""Many keys are sorted and sought by their ranks, and that gives what comparing their bytes does."""

import bisect
import random

import pytest

from rowtide.arrays import binary
from rowtide.state.sorting import netted, order_of, overlaid, places

SHAPES = {
    "alike": lambda chance: b"same",
    "empty": lambda chance: b"",
    "numbers": lambda chance: b"stem" + chance.randrange(900).to_bytes(8),
    "zeros": lambda chance: bytes(chance.randrange(20)),
    "wide": lambda chance: chance.choice([b"\0" * 30, b"\xff" * 30]) + chance.randbytes(1),
    "uneven": lambda chance: bytes(chance.choices(b"\0\1\xff", k=chance.randrange(12))),
    "long": lambda chance: bytes(chance.randrange(126, 132)) + chance.randbytes(chance.randrange(2)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_order_and_places_are_those_of_the_bytes(shape):
    chance = random.Random(shape)
    keys, sought = ([SHAPES[shape](chance) for _ in range(3000)] for _ in range(2))
    assert order_of(binary([b"before", *keys])[1:]).tolist() == sorted(range(3000), key=keys.__getitem__)
    for held in (sorted(keys), sorted(keys)[1000:2000], []):
        assert places(binary(held), binary(sought)).tolist() == [bisect.bisect_left(held, k) for k in sought]


@pytest.mark.parametrize("seed", range(20))
def test_layers_give_each_key_its_last_value(seed):
    chance, layers = random.Random(seed), []
    for number in range(chance.randrange(8)):
        first = chance.randrange(20)
        keys = [bytes(first + chance.randrange(5)) for _ in range(chance.randrange(5))]
        layers.append({key: chance.choice([None, bytes([number])]) for key in keys})
    keys, values = overlaid([netted(binary([*each]), binary([*each.values()])) for each in layers])
    last = {key: value for layer in layers for key, value in layer.items()}
    assert list(zip(keys.to_pylist(), values.to_pylist(), strict=True)) == sorted(last.items())

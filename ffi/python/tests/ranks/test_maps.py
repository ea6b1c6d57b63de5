"""Maps, against numpy."""

from typing import Any

import numpy as np
import pytest

import onesided
from onesided import Op


def test_a_map_counts_as_numpy_does(world: onesided.World) -> None:
    everyones = np.random.default_rng(1).zipf(1.2, (world.size, 5000)) - 1
    distinct, counts = np.unique(everyones, return_counts=True)
    with world.map(np.uint64, np.int32) as table:
        table.update(everyones[world.rank], 1, Op.SUM)
        assert len(table) == 0
        table.sync()
        assert len(table) == len(distinct)
        values, found = table.get(everyones[:, ::2])
        assert found.all()
        assert np.array_equal(values, counts[np.searchsorted(distinct, everyones[:, ::2])])
        keys, values = (np.concatenate(world.allgatherv(column)) for column in table.local())
        assert np.array_equal(values[keys.argsort()], counts)

        table.remove([0, 1])
        table.insert([2**64 - 1, 2], [7, 8])
        table.sync()
        values, found = table.get([0, 2, 2**64 - 1])
        assert (values.tolist(), found.tolist()) == ([0, 8, 7], [False, True, True])
        assert [part.tolist() for part in table.get(2)] == [8, True]
        assert table.get([])[0].shape == (0,)
    with pytest.raises(onesided.Error, match="freed"):
        table.sync()


def test_keys_and_values_may_be_strings_and_records(world: onesided.World) -> None:
    with world.map("S5", [("x", "f4"), ("n", "u1")]) as table:
        table.insert([b"GATTA", b"CA"], [(0.5, 1), (1.5, 2)])
        table.sync()
        assert table.get(["CA", "C"])[0].tolist() == [(1.5, 2), (0, 0)]
        with pytest.raises(ValueError, match="GATTACA"):
            table.get([b"GATTACA"])
        with pytest.raises(TypeError, match="combined"):
            table.update([b"CA"], (0.5, 1), Op.SUM)


def test_bad_input_to_a_map_is_refused_whole(world: onesided.World) -> None:
    with world.map(np.uint32, np.int8) as table:
        bad: Any
        for bad in np.array([1, 2**32 + 1]), np.array([1, -1], np.int32), [1, 2.5], [1, -1]:
            with pytest.raises((ValueError, OverflowError)):
                table.insert(bad, 1)
        for bad in 1.5, np.array([1, 300]), [1, 2, 3]:
            with pytest.raises(ValueError, match=r"value|broadcast"):
                table.insert([1, 2], bad)
        table.sync()
        assert len(table) == 0
    for bad in object, np.dtype("u1,u8", align=True):
        with pytest.raises((TypeError, onesided.Error), match="cannot hold"):
            world.map(bad if world.rank == 0 else np.int32, np.int32)
    with pytest.raises(onesided.Error, match="float32"):
        world.map(np.int32, np.float32 if world.rank else np.int32)

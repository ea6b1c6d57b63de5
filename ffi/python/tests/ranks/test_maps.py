"""Maps, against numpy."""

from contextlib import suppress
from typing import Any

import numpy as np
import pytest
from mishaps import created, impatient_twin, repeated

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


def test_each_field_of_a_record_is_exact(world: onesided.World) -> None:
    with world.map([("name", "S4"), ("n", "u4")], [("x", "f4", 2), ("in", "i1,i1")]) as table:
        value = ([0.1, 2], (3, 4))
        bad: Any
        for bad in (b"abcde", 1), (b"a", 1.5), (b"a", [1, 2]):
            with pytest.raises(ValueError, match="key"):
                table.insert([bad], value)
        with pytest.raises(ValueError, match="key -1"):
            table.insert(np.array([(b"a", -1)], "S4,i4"), value)
        for bad in [[1, 2]], 1, [(b"a",)], np.array([1, 2]):
            with pytest.raises(TypeError, match="no tuple of 2 fields"):
                table.insert(bad, value)
        with pytest.raises(ValueError, match=r"value 4\.5"):
            table.insert((b"a", 1), ([0, 0], (3, 4.5)))
        listed: Any = [(b"abcd", 1), ("b", 2)]
        table.insert(listed, value)
        table.sync()
        assert len(table) == 2
        keys = np.array([(b"abcd", 1), (b"b", 2)], "S9,i8")
        for given in keys, list(keys), [keys.tolist()], keys[0], (b"b", 2):
            values, found = table.get(given)
            assert found.all()
            assert np.all(values == np.array(value, values.dtype))
        assert table.get([])[0].shape == (0,)


def test_a_map_shows_nothing_of_an_unfinished_sync(world: onesided.World) -> None:
    twin = impatient_twin(world)
    table = created(world, twin, lambda group: group.map(np.int64, np.int64))
    if world.rank == 0:
        with pytest.raises(onesided.Error, match="timed out"):
            table.sync()
        for call in table.local, table.__len__:
            with pytest.raises(onesided.Error, match="earlier sync"):
                call()
    world.barrier()
    repeated(table.sync)
    assert (len(table), len(table.local()[0])) == (0, 0)
    repeated(table.free)
    world.barrier()
    with suppress(onesided.Error):
        twin.finalize()

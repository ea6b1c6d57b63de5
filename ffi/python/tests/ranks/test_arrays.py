"""Distributed arrays and collectives, against numpy."""

from typing import Any

import numpy as np
import pytest

import onesided
from onesided import Distribution, Op


@pytest.mark.parametrize("distribution", [Distribution.BLOCK, Distribution.CYCLIC])
def test_an_array_behaves_as_numpy_does(world: onesided.World, distribution: Distribution) -> None:
    model = np.arange(63.0).reshape(7, 9)
    with world.array(model.shape, np.float64, distribution) as array:
        array.local[:] = model[array.local_slices]
        array.sync()
        assert array.shape == (7, 9)
        assert np.array_equal(array[:], model)
        owner, offset = array.locate(40)
        assert owner != world.rank or array.local.flat[offset] == 40
        array.sync()

        if world.rank == 0:
            array[:2, 3:] = [1, 2, 3, 4, 5, 6]
        array.accumulate(np.s_[2:6, 1:8], model[:7, :4].T, Op.SUM)
        array.scatter(np.array([62, 54, 62]), 0.5, Op.SUM)
        model[2:6, 1:8] += world.size * model[:7, :4].T.copy()
        model[:2, 3:] = [1, 2, 3, 4, 5, 6]
        np.add.at(model.reshape(-1), [62, 54, 62], 0.5 * world.size)
        array.sync()
        assert np.array_equal(array.get(np.s_[:, 1:]), model[:, 1:])
        assert np.array_equal(array.gather([62, 3, 54]), model.flat[[62, 3, 54]])
        kept = array.local
    assert np.array_equal(kept, model[array.local_slices])
    with pytest.raises(onesided.Error, match="freed"):
        array.sync()


def test_subscripts_are_those_of_numpy(world: onesided.World) -> None:
    model, s = np.arange(60).reshape(5, 4, 3), np.s_
    subscripts: list[Any] = [
        *(1, -1, np.int8(2), (1, 2), (1, -2, 0), (), ..., None, True, False, []),
        *(s[-3:], s[2:99], s[4:1], s[::-2, 1], s[..., 1], s[1, None, :, ::2], s[0, ..., 1:, 2]),
        *([4, -5, 2], np.array([[0, 1], [3, 2]], np.uint8), s[[0, 4], [1, 2]], s[[0, 4], :, 1]),
        *(s[:, [[0], [3]], [2, 1]], model % 7 == 0, s[1:, model[0, :, 0] > 3]),
    ]
    with world.array(model.shape, model.dtype, Distribution.CYCLIC) as array:
        assert (len(array), array.dtype, array.ndim, array.size) == (5, model.dtype, 3, 60)
        array.local[:] = model[array.local_slices]
        array.sync()
        assert np.array_equal([*array], model)  # type: ignore[misc]
        for subscript in subscripts:
            found, expected = array[subscript], model[subscript]
            assert type(found) is type(expected), subscript
            assert np.array_equal(found, expected), subscript
            array.sync()
            model[subscript] = expected + 60
            if world.rank == 0:
                array[subscript] = found + 60
            array.sync()
            assert np.array_equal(np.asarray(array), model), subscript


def test_bad_input_to_an_array_is_refused_whole(world: onesided.World) -> None:
    with world.array(10, np.int32) as array:
        with pytest.raises(onesided.Error, match="entry 1: index 10"):
            array.scatter([0, 10], 1, Op.SUM)
        with pytest.raises(onesided.Error, match=r"5\.\.11"):
            array.put(np.s_[5:11], 1)
        with pytest.raises(IndexError, match="shape"):
            array[:, :]
        bad: Any
        for bad in 10, -11, [0, 10], np.array([2**64 - 1]), 1.0, [True], (..., ...):
            with pytest.raises(IndexError):
                array[bad] = 1
        with pytest.raises(ValueError, match="counts up"):
            array.get(np.s_[-3:])
        with pytest.raises(TypeError, match="cast"):
            array[:] = 1.5
        array.sync()
        assert not array[:].any()
    with pytest.raises((TypeError, onesided.Error), match="cannot hold"):
        world.array(10, object if world.rank == 0 else np.int32)


def test_collectives(world: onesided.World) -> None:
    me, ranks = world.rank, np.arange(world.size)
    assert world.allreduce(me + 0.5, Op.MAX) == world.size - 0.5
    mine = np.full((3, 20_000), me).T
    assert (world.allreduce(mine, Op.SUM) == ranks.sum()).all()
    assert (mine == me).all()
    assert world.scan(2, Op.PRODUCT) == 2 ** (me + 1)
    assert world.reduce(me, Op.SUM, 1) == (ranks.sum() if me == 1 else None)

    word = np.array([me], np.uint8)
    world.broadcast(word, 1)
    assert word[0] == 1
    pairs = world.gather([me, -me], 0)
    assert (pairs is None) == (me != 0)
    assert pairs is None or np.array_equal(pairs, np.c_[ranks, -ranks])
    assert np.array_equal(world.alltoall(10 * me + ranks), 10 * ranks + me)

    ragged = [[rank] * rank for rank in range(world.size)]
    assert [list(part) for part in world.allgatherv(np.full(me, me))] == ragged
    assert [list(part) for part in world.alltoallv([np.full(me, me)] * world.size)] == ragged
    assert [list(part) for part in world.gatherv(np.full(me, me), 0) or []] == ragged * (me == 0)


def test_collectives_that_disagree_fail_on_all(world: onesided.World) -> None:
    with pytest.raises(onesided.Error, match="float32"):
        world.allgatherv(np.zeros(1, np.float32 if world.rank else np.int32))
    with pytest.raises(onesided.Error, match="different"):
        world.allreduce(np.zeros(1 + world.rank), Op.SUM)
    with pytest.raises((TypeError, onesided.Error), match="cannot hold"):
        world.allreduce("text" if world.rank == 0 else 1, Op.SUM)
    assert world.allreduce(1, Op.SUM) == world.size


def test_many_points_are_picked_on_many_axes(world: onesided.World) -> None:
    model = np.arange(120).reshape(2, 3, 4, 5)
    points = np.unravel_index(np.arange(40_000) % model.size, model.shape)
    with world.array(model.shape, model.dtype) as array:
        if world.rank == 0:
            array[points] = model[points]
        array.sync()
        assert np.array_equal(array[points], model[points])

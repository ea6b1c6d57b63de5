"""Metadata, transfers between lists of blocks, and notifications."""

import asyncio
import sys

import numpy as np
import pytest
from peers import fails

from onesided import Access, Agent, Peer, Transfer

pytest_plugins = ["peers"]


def test_a_transfer_picks_from_lists_over_many_regions(route: str, origin: Agent) -> None:
    with Agent(name="off") as owner:
        layers = [owner.expose(np.arange(8) + 10 * it, Access.READ_WRITE) for it in range(3)]
        room = origin.allocate(4, np.int64, Access.READ_WRITE)
        with origin.connect(owner.metadata(layers[:1])) as peer:
            assert (peer.name, peer.regions) == ("off", [(layers[0].address, 64)])
            assert Peer.name_in(owner.metadata()) == "off"
            starts = [layer.address for layer in layers]
            with fails("range", "block 2,"):
                peer.blocks(starts, 16, counts=2)
            with pytest.raises(ValueError, match="3 addresses and 1 lengths"):
                peer.blocks(starts, [16])
            peer.update(owner.metadata())
            theirs = peer.blocks(starts, 16, counts=np.int64(2), strides=[32, 32, 48])
            ours = origin.blocks(room.address + 16 * np.arange(2), 16)
            assert (len(ours), len(theirs)) == (2, 6)

            read = Transfer.read(ours, range(2), theirs, np.array([5, 1], np.int32))
            read.post()
            read.wait()
            assert list(room.local) == [26, 27, 4, 5]
            stats = read.stats()
            assert (stats.bytes, stats.pieces) == (32, 2)
            assert 0 < stats.post_time <= (stats.finish_time or 0)
            assert read.test()
            assert read.cancel()
            Transfer.write(ours, [0], theirs, [2]).post(b"")
        assert not peer.is_connected
        assert [payload for _, payload in owner.wait_notifications()] == [b""]
        assert list(layers[1].local[:3]) == [26, 27, 12]


def test_transfers_and_notifications_are_awaited(route: str, owner: Agent) -> None:
    async def trade(origin: Agent) -> None:
        cache = owner.expose(np.ones(1 << 20), Access.READ)
        room = origin.expose(np.zeros(1 << 20), Access.READ_WRITE)
        peer = origin.connect(owner.metadata())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(owner.next_notifications(), 0.01)
        heard = asyncio.create_task(owner.next_notifications())
        await asyncio.sleep(0.01)
        ours, theirs = origin.blocks([room.address], 8 << 20), peer.blocks([cache.address], 8 << 20)
        read = Transfer.read(ours, [0], theirs, [0])
        read.post(b"read")
        await read
        assert room.local.all()
        assert await heard == [("decode", b"read")]
        peer.notify(bytearray(b"bye"))
        peer.flush()
        assert (owner.notifications(), owner.notifications()) == ([("decode", b"bye")], [])

    with Agent(name="decode") as origin:
        asyncio.run(asyncio.wait_for(trade(origin), 60))


def test_one_length_serves_all_the_entries_of_a_batch(owner: Agent, origin: Agent) -> None:
    remote, picked = origin.open(owner.expose(np.arange(8), Access.READ).handle), np.zeros(4, int)
    remote.rget_batch(remote.prepare([0, 2], [6, 1], 2, 4), picked).wait()
    assert list(picked) == [6, 7, 1, 2]


def test_a_late_ctrl_c_comes_from_no_call_that_succeeded(owner: Agent, origin: Agent) -> None:
    def press_ctrl_c(_: object, event: str, function: object) -> None:
        """Raises where Python looks for signals: at the return from a native function."""
        names = "notify", "post", "notifications", "wait_notifications"
        if event == "c_return" and getattr(function, "__name__", None) in names:
            raise InterruptedError

    cache = owner.expose(np.ones(1), Access.READ)
    room = origin.expose(np.zeros(1), Access.READ_WRITE)
    with origin.connect(owner.metadata()) as peer:
        ours, theirs = origin.blocks([room.address], 8), peer.blocks([cache.address], 8)
        read = Transfer.read(ours, [0], theirs, [0])
        sys.setprofile(press_ctrl_c)
        try:
            peer.notify(b"first")
            heard = owner.wait_notifications()
            read.post(b"second")
            read.wait()
            heard += owner.notifications()
        finally:
            sys.setprofile(None)
    assert [payload for _, payload in heard] == [b"first", b"second"]

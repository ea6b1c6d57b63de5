"""The package, called as inference and training systems call NIXL."""

import contextlib
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import packages_distributions, version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from nixl import _bindings as bindings
from nixl._api import nixl_agent, nixl_agent_config, nixl_xfer_handle
from nixl._devices import places_to_listen

BLOCK = 4096
Cache = NDArray[np.uint8]


@pytest.fixture(autouse=True)
def loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    monkeypatch.delenv("ONESIDED_LISTEN", raising=False)
    monkeypatch.delenv("NIXL_TELEMETRY_ENABLE", raising=False)


@pytest.fixture(params=["on", "off"], ids=["host", "tcp"])
def link(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ONESIDED_SHM", request.param)


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class End:
    """An agent with a cache of layers, in which each block is filled with a number of its own."""

    def __init__(self, name: str, first: int, **config: Any) -> None:
        self.agent = nixl_agent(name, nixl_agent_config(**config))
        numbers = np.arange(first, first + 24, dtype=np.uint8)
        self.cache: Cache = np.repeat(numbers, BLOCK).reshape(3, 8, BLOCK)
        self.starts = [layer.ctypes.data for layer in self.cache]
        regions = [(start, 8 * BLOCK, 0, "") for start in self.starts]
        self.registered = self.agent.register_memory(regions, "DRAM")
        self.blocks = [(start + BLOCK * row, BLOCK, 0) for start in self.starts for row in range(8)]

    def numbers(self) -> list[int]:
        assert (self.cache == self.cache[..., :1]).all()
        return list(self.cache[..., 0].ravel())

    def finish(self, handle: nixl_xfer_handle, notification: bytes = b"") -> None:
        assert self.agent.transfer(handle, notification) in ("DONE", "PROC")
        eventually(lambda: self.agent.check_xfer_state(handle) == "DONE")

    def descs(self, *rows: int) -> Any:
        return self.agent.get_xfer_descs([self.blocks[row] for row in rows], "DRAM")


def connected(**config: Any) -> tuple[End, End]:
    prefill, decode = End("prefill", 0), End("decode", 100, **config)
    assert decode.agent.add_remote_agent(prefill.agent.get_agent_metadata()) == b"prefill"
    return prefill, decode


@pytest.mark.usefixtures("link")
def test_a_prepared_read_spans_layers_notifies_and_is_reposted() -> None:
    prefill, decode = connected(capture_telemetry=True)
    agent = decode.agent
    local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", np.array(decode.blocks), "DRAM")
    every_other = np.array([(start, BLOCK, 0, 2 * BLOCK, 4) for start in prefill.starts], np.uint64)
    remote = agent.prep_xfer_dlist(b"prefill", every_other, "DRAM")
    picks = np.array([11, 0, 5], np.int32)
    handle = agent.make_prepped_xfer("READ", local, [0, 9, 23], remote, picks, "first")
    for each in (local, remote):
        agent.release_dlist_handle(each)
    with pytest.raises(bindings.nixlNotPostedError):
        agent.check_xfer_state(handle)

    decode.finish(handle)
    assert [decode.numbers()[row] for row in (0, 1, 9, 23)] == [22, 101, 0, 10]
    prefill.cache[0, 0] = 77
    decode.finish(handle, b"second")
    assert decode.numbers()[9] == 77
    assert prefill.agent.get_new_notifs() == {"decode": [b"first", b"second"]}
    assert prefill.agent.get_new_notifs() == {}

    telemetry = agent.get_xfer_telemetry(handle)
    assert (telemetry.totalBytes, telemetry.descCount) == (3 * BLOCK, 3)
    assert 0 < telemetry.postDuration <= telemetry.xferDuration
    assert 0 < telemetry.startTime <= time.monotonic_ns() // 1000
    agent.release_xfer_handle(handle)
    with pytest.raises(bindings.nixlInvalidParamError, match="released"):
        agent.transfer(handle)
    with pytest.raises(bindings.nixlInvalidParamError, match="released"):
        agent.make_prepped_xfer("READ", local, [0], remote, [0])


@pytest.mark.usefixtures("link")
def test_a_one_off_write_arrives_before_its_notification() -> None:
    prefill, decode = connected()
    sent = prefill.agent.get_serialized_descs(prefill.descs(20, 3))
    theirs = decode.agent.deserialize_descs(sent)
    handle = decode.agent.initialize_xfer("WRITE", decode.descs(0, 1), theirs, "prefill", b"a:done")
    decode.agent.transfer(handle)
    eventually(lambda: prefill.agent.check_remote_xfer_done("decode", b"done", tag_is_prefix=False))
    assert (prefill.numbers()[20], prefill.numbers()[3]) == (100, 101)
    assert not prefill.agent.check_remote_xfer_done("decode", b"")
    with pytest.raises(bindings.nixlNoTelemetryError):
        decode.agent.get_xfer_telemetry(handle)


def test_an_agent_reaches_itself_by_its_name() -> None:
    end = End("alone", 0)
    end.finish(end.agent.initialize_xfer("READ", end.descs(0), end.descs(9), "alone", b"self"))
    assert end.numbers()[0] == 9
    assert end.agent.update_notifs() == {"alone": [b"self"]}


def test_notifications_that_nobody_takes_hold_no_sender_up() -> None:
    prefill, decode = connected()
    payloads = [bytes([index]) * (1 << 20) for index in range(20)]
    for payload in payloads:
        decode.agent.send_notif("prefill", payload)
    eventually(lambda: len(prefill.agent.update_notifs().get("decode", [])) == 20)
    assert prefill.agent.notifs["decode"] == payloads


def test_partial_metadata_adds_up_and_an_agent_is_removed() -> None:
    prefill, decode = End("prefill", 0), End("decode", 100)
    agent, layers = decode.agent, [prefill.descs(row) for row in (0, 8, 16)]
    assert not agent.check_remote_metadata("prefill")
    for known, layer in enumerate(prefill.starts[:2], start=1):
        part = prefill.agent.get_reg_descs([(layer, 8 * BLOCK, 0, "")], "DRAM")
        agent.add_remote_agent(prefill.agent.get_partial_agent_metadata(part, True))
        has = [agent.check_remote_metadata("prefill", descs) for descs in layers]
        assert has == [index < known for index in range(3)]
    handle = agent.initialize_xfer("READ", decode.descs(0), layers[1], "prefill")
    agent.remove_remote_agent("prefill")
    for call in (lambda: agent.transfer(handle), lambda: agent.send_notif("prefill", b"")):
        with pytest.raises(bindings.nixlNotFoundError, match="prefill"):
            call()


def test_an_agent_that_takes_over_a_name_replaces_the_first() -> None:
    _, decode = (ends := connected())
    later = End("prefill", 50)
    decode.agent.add_remote_agent(later.agent.get_agent_metadata())
    decode.finish(decode.agent.initialize_xfer("READ", decode.descs(0), later.descs(1), "prefill"))
    assert decode.numbers()[0] == 51
    assert ends[0].numbers()[1] == 1


def test_the_listener_opens_only_when_asked_and_trades_metadata(
    caplog: pytest.LogCaptureFixture,
) -> None:
    with socket.socket() as held:
        # A socket that is bound and does not listen keeps the port from everybody else.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        decode = End("decode", 100, listen_port=port)
        decode.agent.fetch_remote_metadata("prefill", "127.0.0.1", port)
        assert "refused" in caplog.text
        prefill = End("prefill", 0, enable_listen_thread=True, listen_port=port)
        with socket.create_connection(("127.0.0.1", port), 60) as stranger:
            stranger.sendall(b"GET / \r\n\r")
            assert b"does not run onesided-nixl" in stranger.recv(1000)

        decode.agent.fetch_remote_metadata("prefill", "localhost", port)
        assert decode.agent.check_remote_metadata("prefill", prefill.descs(0))
        decode.agent.send_local_metadata("127.0.0.1", port)
        assert prefill.agent.check_remote_metadata("decode", decode.descs(0))
        decode.agent.invalidate_local_metadata("127.0.0.1", port)
        assert not prefill.agent.check_remote_metadata("decode")
        with pytest.raises(bindings.nixlNotSupportedError, match="etcd"):
            decode.agent.send_local_metadata()

        del prefill
        gc.collect()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_an_address_outside_what_was_registered_is_refused_on_both_sides() -> None:
    prefill, decode = connected()
    agent = decode.agent
    for name, end in (("", decode), ("prefill", prefill)):
        for offset, length in ((-1, 2), (24 * BLOCK, 1), (7 * BLOCK, BLOCK + 1)):
            with pytest.raises(bindings.nixlNotFoundError, match="no known region"):
                agent.prep_xfer_dlist(name, [(end.starts[0] + offset, length, 0)], "DRAM")
    local, remote = agent.prep_xfer_dlist("", decode.descs(0)), prefill.descs(0)
    theirs = agent.prep_xfer_dlist("prefill", remote)
    for picks in ([1], [-1], np.array([-1], np.int32), [0, 0]):
        with pytest.raises(bindings.nixlInvalidParamError):
            agent.make_prepped_xfer("READ", local, [0], theirs, picks)
    with pytest.raises(bindings.nixlInvalidParamError, match="not host memory"):
        agent.register_memory([(4096, 4096, 0, "")], "DRAM")

    # What was registered twice stands until it has been deregistered twice.
    handle = agent.make_prepped_xfer("WRITE", local, [0], theirs, [0])
    prefill.agent.register_memory(prefill.registered)
    prefill.agent.deregister_memory(prefill.registered)
    decode.finish(handle)
    prefill.agent.deregister_memory(prefill.registered)
    prefill.cache[0, 0] = 7
    with pytest.raises(bindings.nixlBackendError, match="revoked"):
        decode.finish(handle)
    assert prefill.numbers()[0] == 7
    with pytest.raises(bindings.nixlNotFoundError, match="not registered"):
        prefill.agent.deregister_memory(prefill.registered)


def test_what_is_lacking_is_named() -> None:
    agent = nixl_agent("one", nixl_agent_config(backends=["UCX", "GDS"]))
    for kind in ("VRAM", "FILE", "OBJ"):
        with pytest.raises(bindings.nixlNotSupportedError, match=kind):
            agent.register_memory([(4096, 8, 0, "")], kind)
    calls: list[Callable[[], object]] = [
        lambda: nixl_agent("two", nixl_agent_config(backends=["GDS"])),
        lambda: agent.create_backend("GDS"),
        lambda: agent.agent.getPluginParams("GDS"),
        lambda: agent.register_memory([], "DRAM", backends=["GDS"]),
    ]
    for call in calls:
        with pytest.raises(bindings.nixlNotFoundError, match="no back end GDS"):
            call()
    for plugin in agent.agent.getAvailPlugins():
        assert agent.agent.getPluginParams(plugin) == ({}, agent.get_plugin_mem_types(plugin))
    views: list[Callable[[Any], object]] = [
        agent.get_remote_descs,
        agent.prep_mem_view,
        agent.release_mem_view,
    ]
    for view in views:
        with pytest.raises(bindings.nixlNotSupportedError, match="memory views"):
            view([])
    with pytest.raises(bindings.nixlMismatchError, match="both ends"):
        agent.add_remote_agent(b"nixlSerDes|")


def test_descriptors_come_from_tuples_arrays_and_tensors(monkeypatch: pytest.MonkeyPatch) -> None:
    class Tensor:
        """As much of PyTorch's as is used, since that is too large for these tests."""

        def __init__(self, start: int, device: str = "cpu", is_dense: bool = True) -> None:
            self.nbytes, self.device = 8, SimpleNamespace(type=device, index=None)
            self.data_ptr, self.is_contiguous = lambda: start, lambda: is_dense

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor))
    agent, rows = nixl_agent("one"), [(64, 8, 0), (96, 8, 0)]
    descs = agent.get_xfer_descs(rows, "DRAM")
    assert (descs.descCount(), list(descs), descs.getType()) == (2, rows, bindings.DRAM_SEG)
    assert descs == agent.get_xfer_descs(np.array(rows), "cpu")
    assert descs == agent.get_xfer_descs([Tensor(64), Tensor(96)])
    assert descs == agent.get_reg_descs([(*row, "label") for row in rows], "DRAM").trim()
    assert list(agent.get_reg_descs(Tensor(64))) == [(64, 8, 0, b"")]
    assert agent.get_xfer_descs(Tensor(64, "cuda")).getType() == bindings.VRAM_SEG
    unsuitable = [Tensor(64, is_dense=False), [(1, 2)], np.zeros((2, 3)), [(-1, 2, 3)]]
    assert [agent.get_xfer_descs(each, "DRAM") for each in unsuitable] == [None] * 4
    assert agent.get_xfer_descs(rows) is None
    with pytest.raises(pickle.UnpicklingError, match="no descriptor list"):
        agent.deserialize_descs(pickle.dumps(Path()))


@contextlib.contextmanager
def owner_elsewhere(last_words: str = "") -> Iterator[tuple["subprocess.Popen[bytes]", bytes, int]]:
    program = f"""if True:
        import pickle, sys, nixl, nixl._utils
        agent, start = nixl.nixl_agent("far"), nixl._utils.malloc_passthru(1 << 16)
        agent.register_memory([(start, 1 << 16, 0, "")], "DRAM")
        pickle.dump((agent.get_agent_metadata(), start), sys.stdout.buffer)
        sys.stdout.flush()
        other = agent.add_remote_agent(sys.stdin.buffer.read())
        {last_words}"""
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            metadata, start = pickle.load(process.stdout)
            yield process, metadata, start
        finally:
            process.kill()


def test_a_release_cancels_and_a_death_disconnects(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ONESIDED_SHM", "off")
    with owner_elsewhere() as (process, metadata, start):
        end = End("near", 100)
        agent, theirs = end.agent, end.agent.get_xfer_descs([(start, BLOCK, 0)], "DRAM")
        agent.add_remote_agent(metadata)
        released, kept = (
            agent.initialize_xfer("READ", end.descs(it), theirs, "far") for it in (0, 1)
        )

        def stop() -> None:
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)

        stop()
        assert agent.transfer(released) == "PROC"
        with pytest.raises(bindings.nixlRepostActiveError):
            agent.transfer(released)
        agent.release_xfer_handle(released)
        process.send_signal(signal.SIGCONT)
        end.finish(kept)
        assert end.numbers()[:2] == [100, 0]

        stop()
        assert agent.transfer(kept) == "PROC"
        process.kill()
        with pytest.raises(bindings.nixlRemoteDisconnectError):
            eventually(lambda: agent.check_xfer_state(kept) != "PROC")
        assert not agent.check_remote_metadata("far")
        agent.release_xfer_handle(kept)
        agent.remove_remote_agent("far")


def test_a_program_that_ends_at_once_still_delivers() -> None:
    agent = nixl_agent("near")
    with owner_elsewhere("agent.send_notif(other, bytes(1 << 20))") as (process, *_):
        process.communicate(agent.get_agent_metadata(), timeout=60)
        assert process.returncode == 0
    eventually(agent.update_notifs)
    assert agent.notifs == {"far": [bytes(1 << 20)]}


def test_it_listens_on_the_devices_that_ucx_may_use(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0"), (3, "eth1")])

    def places(devices: str) -> list[str | None]:
        monkeypatch.setenv("UCX_NET_DEVICES", devices)
        return places_to_listen()

    assert places("") == places("all") in (["::"], ["0.0.0.0"])
    assert places("lo, eth1,absent") == places("^eth0") == ["eth1", "lo"]
    with pytest.raises(bindings.nixlInvalidParamError, match="UCX_NET_DEVICES=eth9"):
        places("eth9")
    monkeypatch.setenv("ONESIDED_LISTEN", "eth0")
    assert places("lo") == [None]


def test_it_is_a_distribution_of_its_own_whose_version_vllm_accepts() -> None:
    assert set(packages_distributions()["nixl"]) == {"onesided-nixl"}
    assert [int(part) for part in version("onesided-nixl").split(".")] >= [1, 5]

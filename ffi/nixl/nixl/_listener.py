"""The metadata listener, which gives an agent's metadata to whoever asks, and takes that of others.

A caller sends one message and gets one back. Each is `1SDL`, a letter that says what it is, a
length and so many bytes.
"""

import ipaddress
import logging
import socket
import socketserver
import struct
import threading
from collections.abc import Callable

from ._errors import nixlBackendError

DEFAULT_COMM_PORT = 8888
FETCH, ADD, REMOVE, ANSWER, FAILURE = b"F", b"A", b"R", b"=", b"!"

MAGIC = b"1SDL"
HEAD = struct.Struct("<4scI")
LONGEST = 64 << 20
PATIENCE = 10.0

Serve = Callable[[bytes, bytes], bytes]


def send(line: socket.socket, kind: bytes, body: bytes) -> None:
    line.sendall(HEAD.pack(MAGIC, kind, len(body)) + body)


def receive(line: socket.socket) -> tuple[bytes, bytes]:
    with line.makefile("rb") as stream:
        magic, kind, length = HEAD.unpack(stream.read(HEAD.size).ljust(HEAD.size, b"\xff"))
        if magic != MAGIC or length > LONGEST or len(body := stream.read(length)) < length:
            raise ConnectionError("the other end hung up, or does not run onesided-nixl")
        return kind, body


def call(host: str, port: int, kind: bytes, body: bytes) -> bytes | None:
    """As NIXL does, it only logs a failure, so that a program can ask until its peer is there."""
    try:
        with socket.create_connection((host, port), PATIENCE) as line:
            send(line, kind, body)
            kind, body = receive(line)
    except OSError as error:
        kind, body = FAILURE, str(error).encode()
    if kind == ANSWER:
        return body
    cause = body.decode(errors="replace")
    logging.getLogger("nixl").error("the metadata listener at %s:%s: %s", host, port, cause)
    return None


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str, port: int, serve: Serve) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.serve = serve
        super().__init__((host, port), socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        request.settimeout(PATIENCE)
        try:
            answer = ANSWER, self.serve(*receive(request))
        except Exception as error:
            answer = FAILURE, str(error).encode()
        try:
            send(request, *answer)
        except OSError as error:
            logging.getLogger("nixl").debug("a caller has left the metadata listener: %s", error)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


def listen(host: str, port: int, serve: Serve, servers: list[Server]) -> None:
    """Adds a server where the agent itself listens, and one on loopback unless that covers it."""
    address = ipaddress.ip_address(host)
    for place in [host] if address.is_unspecified or address.is_loopback else [host, "127.0.0.1"]:
        try:
            servers.append(Server(place, port, serve))
        except OSError as error:
            raise nixlBackendError(f"cannot listen on port {port} of {place}: {error}") from error
        port = servers[-1].server_address[1]

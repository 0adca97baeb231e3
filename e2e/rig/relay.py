"""A TCP relay that can be cut, can put TLS in front of a server, and counts what passes."""

import socket
import ssl
import threading
from contextlib import suppress

from .procs import LOOPBACK


class Relay:
    def __init__(self, urls: list[str], tls: ssl.SSLContext | None = None) -> None:
        """Each connection goes to the first of `urls` that takes it."""
        self.ports, self.tls = [int(url.rpartition(":")[2]) for url in urls], tls
        self.listener = socket.create_server((LOOPBACK, 0), backlog=256)
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.listener.getsockname()[1]}"
        self.links: set[socket.socket] = set()
        self.is_cut = False
        self.requests = self.received = 0
        self.last_request = b""
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        self.is_cut = True
        for link in list(self.links):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self.is_cut = False

    def close(self) -> None:
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=(self.listener.accept()[0],), daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            near = self.tls.wrap_socket(near, server_side=True) if self.tls else near
            for port in [] if self.is_cut else self.ports:
                with suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, port)) as far:
                    far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self.links.add(near)
                    threading.Thread(target=self._pump, args=(near, far, True), daemon=True).start()
                    self._pump(far, near, False)
                    break
        self.links.discard(near)
        near.close()

    def _pump(self, source: socket.socket, sink: socket.socket, outbound: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if not outbound:
                    self.received += len(data)
                elif data.startswith((b"GET /", b"PUT /", b"POST /")):
                    self.requests, self.last_request = self.requests + 1, data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

"""Turns a group's instances into real Nomad clients, and notes any that is terminated with work on it."""

import threading
import time
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from .nomad import Client, Nomad
from .procs import StartError


class CloudGroup(Protocol):
    on_terminate: Callable[[str], None]

    def machines(self) -> set[str]:
        """The instances that are powered on."""


G = TypeVar("G", bound=CloudGroup)


class Fleet(Generic[G]):
    def __init__(self, nomad: Nomad, group: G, boot: float = 0, **settings: Any) -> None:
        self.nomad, self.group, self.boot = nomad, group, boot
        self.settings = {"node_class": "work", **settings}
        self.clients: dict[str, Client] = {}
        self.killed_busy: list[str] = []
        self._failure: StartError | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._tend, daemon=True)
        group.on_terminate = self._witness
        self._thread.start()

    @property
    def nodes(self) -> list[str]:
        """Oldest first. Raises the error of a client that did not start."""
        if self._failure:
            raise self._failure
        return [client.id for client in list(self.clients.values())]

    def instance_of(self, node: str) -> str:
        return next(instance for instance, client in list(self.clients.items()) if client.id == node)

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _witness(self, instance: str) -> None:
        client = self.clients.get(instance)
        if client and client.id in self.nomad.running():
            self.killed_busy.append(instance)

    def _tend(self) -> None:
        launched: dict[str, float] = {}
        while not self._stop.wait(0.3):
            machines = self.group.machines()
            for instance in self.clients.keys() - machines:
                self.clients[instance].kill()
                del self.clients[instance]
            booted = [
                it
                for it in sorted(machines - self.clients.keys())
                if time.time() - launched.setdefault(it, time.time()) >= self.boot
            ]
            if booted:
                try:
                    self.clients[booted[0]] = Client(self.nomad, booted[0], **self.settings)
                except StartError as error:
                    self._failure = error
                    return

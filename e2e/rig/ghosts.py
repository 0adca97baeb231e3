"""Nodes with no client behind them, registered over Nomad's RPC port. The real scheduler places work on them."""

import socket
import uuid
from typing import Any

import msgpack

from .nomad import Json, Nomad
from .procs import LOOPBACK


def _rpc(nomad: Nomad, method: str, requests: list[Json]) -> None:
    with socket.create_connection((LOOPBACK, nomad.ports[0]["rpc"]), timeout=120) as link:
        replies = msgpack.Unpacker(link.makefile("rb", buffering=0), raw=True)
        link.sendall(bytes([1]))
        for number, request in enumerate(requests):
            packer = msgpack.Packer(use_bin_type=False)
            link.sendall(
                packer.pack({"Seq": number, "ServiceMethod": method}) + packer.pack(request | {"Region": "global"})
            )
            failure = replies.unpack()[b"Error"]
            replies.skip()
            if failure:
                raise RuntimeError(f"{method}: {failure!r}")


def ghost(
    datacenter: str = "dc1",
    cpu: int = 1000,
    memory: int = 1024,
    attributes: Json | None = None,
    resources: Json | None = None,
    **fields: Any,
) -> Json:
    address = {"Alias": "default", "Family": "ipv4", "Address": LOOPBACK}
    has = {
        "Cpu": {"CpuShares": cpu},
        "Memory": {"MemoryMB": memory},
        "Disk": {"DiskMB": 50_000},
        "Networks": [{"Mode": "host", "Device": "lo", "IP": LOOPBACK}],
        "NodeNetworks": [{"Mode": "host", "Device": "lo", "Addresses": [address]}],
    }
    return {
        "Datacenter": datacenter,
        "Status": "ready",
        "Attributes": {"kernel.name": "linux", "nomad.version": "1.6.3", **(attributes or {})},
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}},
        "NodeResources": has | (resources or {}),
        "ReservedResources": {"Cpu": {"CpuShares": 0}},
        **fields,
    }


def register(nomad: Nomad, nodes: list[Json]) -> list[str]:
    """The server needs a long `heartbeat_grace`, since they never send one."""
    ids = [str(uuid.uuid4()) for _ in nodes]
    named = [
        node | {"ID": name, "Name": name[:8], "SecretID": str(uuid.uuid4())}
        for node, name in zip(nodes, ids, strict=True)
    ]
    _rpc(nomad, "Node.Register", [{"Node": node} for node in named])
    return ids


def obey(nomad: Nomad, query: str = "") -> tuple[int, list[Json]]:
    """Starts and stops allocations as clients would. Returns how many changed, and all as they were."""
    allocs: list[Json] = nomad.api(f"allocations?task_states=false&{query}")
    reports = []
    for alloc in allocs:
        status = "running" if alloc["DesiredStatus"] == "run" else "complete"
        if alloc["ClientStatus"] in ("pending", "running") and alloc["ClientStatus"] != status:
            reports.append(
                {
                    "ID": alloc["ID"],
                    "NodeID": alloc["NodeID"],
                    "ClientStatus": status,
                    "DeploymentStatus": {"Healthy": True},
                }
            )
    _rpc(
        nomad, "Node.UpdateAlloc", [{"Alloc": reports[start : start + 1000]} for start in range(0, len(reports), 1000)]
    )
    return len(reports), allocs

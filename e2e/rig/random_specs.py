"""Seeded random nodes and jobs, which between them use every rule of the placement model."""

import random
from dataclasses import dataclass, field

from . import ghosts
from .nomad import Client, Json, Nomad

CONSTRAINTS = [
    ("${meta.rack}", "=", "a"),
    ("${meta.rack}", "!=", "b"),
    ("${meta.rack}", "regexp", "^[ab]$"),
    ("${meta.rack}", "<", "c"),
    ("${meta.size}", ">=", "9"),
    ("${meta.size}", ">", "2.5"),
    ("${meta.ssd}", "is_set", ""),
    ("${meta.ssd}", "is_not_set", ""),
    ("${meta.tags}", "set_contains", "x,y"),
    ("${meta.tags}", "set_contains_any", "y, z"),
    ("${attr.app.version}", "version", ">= 1.2, < 2"),
    ("${attr.app.version}", "version", "~> 1.1"),
    ("${attr.app.version}", "semver", ">= 1.2.0"),
    ("${node.class}", "=", "big"),
    ("", "distinct_hosts", "true"),
    ("", "distinct_hosts", "true"),
    ("${meta.rack}", "distinct_property", "2"),
]


READER, WRITER, SOLE_WRITER, MULTI_WRITER = (
    f"single-node-{mode}" for mode in ("reader-only", "writer", "single-writer", "multi-writer")
)


@dataclass
class Features:
    """What the Nomad on trial has."""

    version: tuple[int, ...]
    # IDs by name. Ghosts cannot make volumes, so they all list those of one real client.
    dynamic_volumes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, nomad: Nomad) -> "Features":
        if nomad.version < (1, 10):
            return cls(nomad.version)
        holder = Client(nomad, datacenter="volumes")
        modes = {"solo": [SOLE_WRITER, READER], "shared": [WRITER, MULTI_WRITER, READER]}
        return cls(nomad.version, {name: nomad.make_volume(name, holder.id, *its) for name, its in modes.items()})


def _networks(dice: random.Random) -> Json:
    addresses = [("default", "10.0.0.1")]
    if dice.random() < 0.2:
        addresses.append(("default", "10.0.0.2"))
    if dice.random() < 0.5:
        addresses.append(("private", dice.choice(["10.0.0.1", "10.1.0.1"])))
    listed = [{"Alias": alias, "Family": "ipv4", "Address": address} for alias, address in addresses]
    modes = ["host", *(mode for mode in ("bridge", "cni/net") if dice.random() < 0.6)]
    return {
        "Networks": [{"Mode": mode, "Device": "lo", "IP": "10.0.0.1"} for mode in modes[:1]]
        + [{"Mode": mode} for mode in modes[1:]],
        "NodeNetworks": [{"Mode": "host", "Device": "lo", "Addresses": listed}],
        **({"MinDynamicPort": 20_000, "MaxDynamicPort": 20_003} if dice.random() < 0.2 else {}),
    }


def _host_volumes(dice: random.Random, features: Features) -> Json:
    volumes: Json = {}
    if dice.random() < 0.6:
        volumes["data"] = {"Name": "data", "Path": "/data", "ReadOnly": dice.random() < 0.3}
    for name, made in features.dynamic_volumes.items():
        if dice.random() < 0.7:
            volumes[name] = {"Name": name, "Path": f"/{name}", "ID": made}
    return volumes


def random_node(dice: random.Random, datacenter: str, features: Features) -> Json:
    cores = dice.choice([2, 4])
    reserved_cores = dice.choice([0, 0, 1])
    meta = {
        "rack": dice.choice("abc"),
        "size": dice.choice(["2", "9", "10"]),
        "tags": dice.choice(["x,y", "x", "z, x, y"]),
        "network": dice.choice(["default", "private"]),
    }
    resources = ghosts.processors(cores * 1000, cores, reserved_cores) | _networks(dice) | {"Disk": {"DiskMB": 5000}}
    if dice.random() < 0.4:
        instances = [{"ID": str(n), "Healthy": True} for n in range(2)]
        resources["Devices"] = [{"Vendor": "acme", "Type": "gpu", "Name": "m1", "Instances": instances}]
    node = ghosts.ghost(
        datacenter,
        memory=dice.choice([2048, 4096]),
        attributes={"app.version": dice.choice(["1.1.0", "1.2.0-beta", "1.10.3", "2.0.0"])},
        resources=resources,
        NodeClass=dice.choice(["big", "small"]),
        Meta=meta | ({"ssd": "1"} if dice.random() < 0.5 else {}),
        HostVolumes=_host_volumes(dice, features),
        NodeMaxAllocs=dice.choice([0, 0, 0, 2, 3]) if features.version >= (1, 10, 2) else 0,
        ReservedResources={
            "Cpu": {"CpuShares": reserved_cores * 1000, "ReservedCpuCores": list(range(reserved_cores))},
            "Networks": {"ReservedHostPorts": "22,440-450" if dice.random() < 0.15 else ""},
        },
    )
    node["Drivers"]["exec"] = {"Detected": True, "Healthy": dice.random() < 0.7}
    # Nomad remembers for each computed class whether a job can run there, and leaves networks out of the class.
    node["Meta"]["wiring"] = str([resources["Networks"], resources["NodeNetworks"]])
    return node


def as_launched(node: Json) -> Json:
    """A new node of the same kind has none of the dynamic volumes."""
    return node | {"HostVolumes": {name: it for name, it in node["HostVolumes"].items() if "ID" not in it}}


def _network_ask(dice: random.Random) -> Json:
    def host_network() -> str:
        return dice.choice(["", "", "", "private", "${meta.network}"])

    network: Json = {"Mode": dice.choice(["host", "host", "host", "bridge", "cni/net", "none"])}
    if dice.random() < 0.6:
        network["ReservedPorts"] = [{"Label": "p", "Value": dice.choice([80, 443]), "HostNetwork": host_network()}]
    network["DynamicPorts"] = [{"Label": f"d{n}", "HostNetwork": host_network()} for n in range(dice.randint(0, 2))]
    return network


def _volume_ask(dice: random.Random, features: Features) -> Json:
    ask: Json = {"Name": "v", "Type": "host", "Source": "data", "ReadOnly": dice.random() < 0.5}
    if not features.dynamic_volumes or dice.random() < 0.3:
        return ask
    name, mode = dice.choice(
        [("solo", SOLE_WRITER), ("solo", SOLE_WRITER), ("solo", ""), ("shared", ""), ("shared", MULTI_WRITER)]
    )
    return (
        ask
        | {"Source": name}
        | ({"AccessMode": mode, "AttachmentMode": "file-system", "ReadOnly": False} if mode else {})
    )


def random_job(dice: random.Random, name: str, datacenter: str, count: int, features: Features) -> Json:
    resources: Json = {"MemoryMB": dice.choice([64, 256, 512, 900, 1500])}
    resources |= {"Cores": 1} if dice.random() < 0.1 else {"CPU": dice.choice([100, 200, 300, 500, 800, 1300])}
    if dice.random() < 0.1:
        resources["Devices"] = [{"Name": dice.choice(["gpu", "acme/gpu", "acme/gpu/m1"]), "Count": dice.randint(1, 2)}]
    if features.version >= (1, 8, 3) and dice.random() < 0.15:
        resources["SecretsMB"] = resources["MemoryMB"] // 2
    task: Json = {
        "Name": "t",
        "Driver": "exec" if dice.random() < 0.15 else "raw_exec",
        "Config": {"command": "x"},
        "Resources": resources,
    }
    group: Json = {
        "Name": "g",
        "Count": count,
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": dice.choice([300, 300, 2000])},
        "Update": {"MaxParallel": 0},
        "Migrate": {"MaxParallel": max(1, count - dice.randint(0, 1))},
    }
    if dice.random() < 0.3:
        group["Networks"] = [_network_ask(dice)]
    if dice.random() < 0.2:
        group["Volumes"] = {"v": _volume_ask(dice, features)}
    job: Json = {
        "ID": name,
        "Type": "service",
        "Datacenters": [dice.choice([datacenter, datacenter[:-1] + "*"])],
        "TaskGroups": [group],
    }
    for left, operator, right in dice.sample(CONSTRAINTS, dice.choice([0, 0, 1, 1, 2])):
        holder = dice.choice([job, group] if operator.startswith("distinct") else [job, group, task])
        holder.setdefault("Constraints", []).append({"LTarget": left, "Operand": operator, "RTarget": right})
    return job

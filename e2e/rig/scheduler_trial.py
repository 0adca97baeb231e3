"""Holds the placement model against Nomad's own scheduler, on seeded random clusters and jobs.

Each seed is a datacenter of ghost nodes, so that many are tried at once on one server.
"""

import json
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import ghosts
from .nomad import Json, Nomad
from .tidewright import BINARY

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


def random_node(dice: random.Random, datacenter: str) -> Json:
    cores = dice.choice([2, 4])
    meta = {
        "rack": dice.choice("abc"),
        "size": dice.choice(["2", "9", "10"]),
        "tags": dice.choice(["x,y", "x", "z, x, y"]),
    }
    resources: Json = {
        "Cpu": {"CpuShares": cores * 1000, "TotalCpuCores": cores, "ReservableCpuCores": list(range(cores))},
        "Disk": {"DiskMB": 5000},
    }
    if dice.random() < 0.4:
        resources["Devices"] = [
            {
                "Vendor": "acme",
                "Type": "gpu",
                "Name": "m1",
                "Instances": [{"ID": str(n), "Healthy": True} for n in range(2)],
            }
        ]
    node = ghosts.ghost(
        datacenter,
        memory=dice.choice([2048, 4096]),
        attributes={"app.version": dice.choice(["1.1.0", "1.2.0-beta", "1.10.3", "2.0.0"])},
        resources=resources,
        NodeClass=dice.choice(["big", "small"]),
        Meta=meta | ({"ssd": "1"} if dice.random() < 0.5 else {}),
        HostVolumes={"data": {"Name": "data", "Path": "/data", "ReadOnly": dice.random() < 0.3}}
        if dice.random() < 0.6
        else {},
    )
    node["Drivers"]["exec"] = {"Detected": True, "Healthy": dice.random() < 0.7}
    return node


def random_job(dice: random.Random, name: str, datacenter: str, count: int) -> Json:
    resources: Json = {"MemoryMB": dice.choice([64, 256, 512, 900, 1500])}
    resources |= {"Cores": 1} if dice.random() < 0.08 else {"CPU": dice.choice([100, 200, 300, 500, 800, 1300])}
    if dice.random() < 0.1:
        resources["Devices"] = [{"Name": dice.choice(["gpu", "acme/gpu", "acme/gpu/m1"]), "Count": dice.randint(1, 2)}]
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
    }
    group |= {"Update": {"MaxParallel": 0}, "Migrate": {"MaxParallel": max(1, count - dice.randint(0, 1))}}
    if dice.random() < 0.15:
        group["Networks"] = [{"ReservedPorts": [{"Label": "p", "Value": dice.choice([80, 443])}]}]
    if dice.random() < 0.1:
        group["Volumes"] = {"v": {"Name": "v", "Type": "host", "Source": "data", "ReadOnly": dice.random() < 0.5}}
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


class Case:
    def __init__(self, nomad: Nomad, seed: int) -> None:
        self.seed, self.dice, self.datacenter = seed, random.Random(seed), f"s{seed}-dc"
        dice, size = self.dice, self.dice.randint(2, 6)
        # Half the pools are of one kind of node, as a launch template makes them.
        specs = [random_node(dice, self.datacenter) for _ in range(size)]
        self.template = specs[-1]
        self.nodes = ghosts.register(nomad, [self.template] * size if seed % 2 else specs)
        self.jobs = [
            random_job(dice, f"s{seed}-job{n}", self.datacenter, dice.randint(1, 4)) for n in range(dice.randint(2, 5))
        ]
        self.probes = [random_job(dice, f"s{seed}-probe{n}", self.datacenter, 0) for n in range(2)]
        for job in self.jobs + self.probes:
            nomad.api("jobs", {"Job": job})

    def live(self, counts: Counter[str]) -> list[int]:
        return [counts[job["ID"]] for job in self.jobs]


def _settle(nomad: Nomad, quiet: float) -> Counter[str]:
    """Plays the clients until nothing has happened for a while. Returns each job's live allocations."""
    last_change = time.monotonic()
    while True:
        changed, allocs = ghosts.obey(nomad)
        if changed or nomad.api("evaluations?status=pending&per_page=1"):
            last_change = time.monotonic()
        elif time.monotonic() - last_change >= quiet:
            return Counter(alloc["JobID"] for alloc in allocs if alloc["DesiredStatus"] == "run")
        time.sleep(0.2)


def _model(nomad: Nomad, questions: list[Json]) -> Any:
    command = BINARY.parent / "examples/verdicts"
    return json.loads(
        subprocess.run(
            [command],
            input=json.dumps(questions),
            env={"NOMAD_ADDR": nomad.url},
            text=True,
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
    )


def trial(nomad: Nomad, seeds: range) -> tuple[Counter[str], list[str]]:
    """Returns tallies, and each case where the model said that something fits and it did not."""
    tally: Counter[str] = Counter()
    wrong = []
    with ThreadPoolExecutor(4) as pool:
        cases = list(pool.map(lambda seed: Case(nomad, seed), seeds))
    counts = _settle(nomad, 0.5)
    answers = _model(
        nomad, [{"datacenter": case.datacenter, "probes": [probe["ID"] for probe in case.probes]} for case in cases]
    )

    for case, answer in zip(cases, answers, strict=True):
        for probe, verdict in zip(case.probes, answer["room"], strict=True):
            probe["TaskGroups"][0]["Count"] = 1
            placed = not nomad.api(f"job/{probe['ID']}/plan", {"Job": probe})["FailedTGAllocs"]
            tally["plan agrees" if verdict == placed else "plan unjudged" if verdict is None else "plan differs"] += 1
            if verdict is not None and verdict != placed:
                wrong.append(f"{probe['ID']}: the model says {verdict}, and the plan {placed}")

    # Nodes are added one at a time, for as long as that places anything.
    short = [case for case in cases if case.live(counts) != [job["TaskGroups"][0]["Count"] for job in case.jobs]]
    needed, growing = Counter[int](), short
    while growing:
        for case in growing:
            case.nodes += ghosts.register(nomad, [case.template])
        before, counts = counts, _settle(nomad, 0.5)
        growing = [case for case in growing if case.live(counts) != case.live(before)]
        needed.update(case.seed for case in growing)
    for case in short:
        tally[f"new nodes {answers[cases.index(case)]['new_nodes'] - needed[case.seed]:+}"] += 1

    # What the model approves is drained. If it approves nothing, its first refusal is drained, to see if it was right.
    picks = [case.dice.sample(case.nodes, case.dice.randint(1, min(3, len(case.nodes) - 1))) for case in cases]
    answers = _model(
        nomad, [{"datacenter": case.datacenter, "drain": pick} for case, pick in zip(cases, picks, strict=True)]
    )
    approved = [
        [node for node, objection in zip(pick, answer["drain"], strict=True) if not objection]
        for pick, answer in zip(picks, answers, strict=True)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                nomad.drain, [node for nodes, pick in zip(approved, picks, strict=True) for node in nodes or pick[:1]]
            )
        )
    before, counts = counts, _settle(nomad, 3)
    # Nomad's own flag will not do: it often misses that a node has emptied.
    busy = set(nomad.running())
    for case, nodes, pick in zip(cases, approved, picks, strict=True):
        moved = all(now >= then for now, then in zip(case.live(counts), case.live(before), strict=True))
        finished = busy.isdisjoint(nodes or pick[:1])
        tally[
            f"drain {'approved' if nodes else 'refused'}, {'stranded work' if not moved else 'fitted' if finished else 'stalled'}"
        ] += 1
        if nodes and not moved:
            wrong.append(f"seed {case.seed}: an approved drain left {case.live(counts)} of {case.live(before)}")
    return tally, wrong

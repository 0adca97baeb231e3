"""The example policies on five traces, and the simulator's own speed. Prints a Markdown table."""

import json
import tempfile
import time
from pathlib import Path

from rig.procs import ROOT
from rig.tidewright import cli

from . import traces

POLICIES = ROOT / "examples/simulate/policies.hcl"


def simulate(*arguments: object) -> list[dict[str, float]]:
    done = cli("simulate", "-json", *arguments)
    if done.returncode:
        raise RuntimeError(done.stderr)
    outcomes: list[dict[str, float]] = json.loads(done.stdout)
    return outcomes


def main(folder: Path) -> None:
    loads = {
        "flights": traces.flights(),
        "electricity": traces.electricity(),
        "office": traces.office(101),
        "wandering": traces.wandering(102),
        "bursts": traces.bursts(103),
    }
    print("| Trace | Policy | Node-hours | Minutes short | Actions |\n| --- | --- | --: | --: | --: |")
    for name, trace in loads.items():
        outcomes = simulate(
            "-load", traces.write(trace, folder / "load.csv"), "-boot-delay=10m", "-warm-up=336h", POLICIES
        )
        for it in outcomes:
            extra = it["node_hours"] / outcomes[0]["node_hours"] - 1
            print(
                f"| {name} | {it['policy']} | {it['node_hours']:.0f} ({extra:+.1%}) | {it['short_seconds'] / 60:.0f} | {it['actions']} |",
                flush=True,
            )

    plain = "scaling " + POLICIES.read_text().split("\nscaling ")[1]
    (folder / "plain.hcl").write_text(plain.replace('"1m"', '"10s"'))
    week, start = traces.write(traces.office(104, 7, 10), folder / "load.csv"), time.monotonic()
    simulate("-load", week, folder / "plain.hcl")
    print(f"\nA week at 10 s steps, with a new demand at each, took {time.monotonic() - start:.1f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

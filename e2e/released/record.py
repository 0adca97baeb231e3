"""Writes `stored/` with the build that `TIDEWRIGHT` names. The files in it now were written by commit eafc308."""

import gzip
import json
import signal
import time

from rig.procs import until
from rig.stage import Shared, Stage

from .scene import GROUP, HIGH_AVAILABILITY, HISTORY, LEASE, STORED, write_policy

if __name__ == "__main__":
    with Shared() as shared, Stage(shared) as stage:
        stage.pool(2, GROUP)
        stage.occupy()
        stage.gauge("want", 1)
        write_policy(stage, GROUP)
        data = stage.home / "data"
        agent = stage.agent(HIGH_AVAILABILITY + HISTORY, f"-data-dir={data}")
        (node,) = until(stage.nomad.cordoned, "drain")
        agent.api("pause", {"policy": "pool", "direction": "in"})
        time.sleep(3)
        stored = {
            "history": agent.api("history", policy="pool"),
            "pauses": agent.api("status")["pauses"],
            "lease": stage.nomad.api(LEASE)["Items"] | {"name": "the old leader"},
            "mark": stage.nomad.api(f"node/{node}")["LastDrain"]["Meta"],
        }
        agent.signal(signal.SIGTERM)
        agent.child.wait(20)
        STORED.mkdir(exist_ok=True)
        (STORED / "answers.json").write_text(json.dumps(stored, indent=1) + "\n")
        (STORED / "state.json").write_bytes((data / "state.json").read_bytes())
        (STORED / "history.redb.gz").write_bytes(gzip.compress((data / "history.redb").read_bytes(), mtime=0))

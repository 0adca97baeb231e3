"""`make demo`: a pool follows its load, and then its blocked work, with the agent running as a Nomad job."""

import signal
import sys
import time
from collections.abc import Callable

from rig.as_job import run_as_job
from rig.nomad import Client
from rig.procs import StartError, call, until
from rig.stage import Shared, Stage
from rig.tidewright import check, cli

# Seconds that each step stays on screen once it is done.
LINGER = 3


class Demo:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.requests, self.shown = stage, 60, ""
        print("Starting Nomad, Prometheus and moto on loopback, and a group with one instance...")
        stage.gauge("requests_per_node", self.requests)
        stage.pool(1, "workers", boot=2)
        home = Client(stage.nomad, datacenter="control")
        stage.nomad.run("web", 2, 200, job={"Datacenters": ["dc1"]})
        checks = [
            check("requests_per_node", "target-value", {"target": 70}, "traffic"),
            check("required_nodes", name="fit", bypass_cooldown=True),
        ]
        keys: dict[str, object] = {
            "node_purge": True,
            "node_selector_strategy": "oldest_create_index",
            "retry_interval": "1s",
        }
        policy = stage.pool_policy(*checks, name="workers", target=keys, evaluation_interval="1s", cooldown="5s")
        self.url = run_as_job(stage, policy.read_text(), home.id, nomad_address=stage.nomad.url)
        print(
            f"The agent runs as the Nomad job `tidewright`.\n\n  Its page:  {self.url}/\n  Its CLI:   target/debug/tidewright explain -address {self.url} workers"
        )

    def step(self) -> None:
        """Shares the requests among the nodes, and prints any new decision."""
        serving = set(self.stage.fleet.nodes) - self.stage.nomad.cordoned()
        self.stage.shared.prometheus.gauges["requests_per_node"] = self.requests / max(1, len(serving))
        for run in call(f"{self.url}/v1/history?policy=workers&limit=10"):
            decision = run["decision"]
            if (began := run["since"][:19] + run["since"][19:-1].ljust(10, "0")) > self.shown:
                self.shown = began
                change = (
                    f"{decision['count']} -> {decision['desired']}"
                    if decision["count"] != decision["desired"]
                    else str(decision["count"])
                )
                print(f"  {run['since'][11:19]}  {decision['outcome']:9} {change:6}  {decision['reasons'][0]}")

    def watch(self, what: str, done: Callable[[], bool]) -> None:
        def stepped() -> bool:
            self.step()
            return done()

        print(f"\n{what}")
        until(stepped, "end of this step", 120, 0.3)
        for _ in range(LINGER * 3):
            time.sleep(0.3)
            self.step()

    def has_nodes(self, count: int) -> bool:
        nomad = self.stage.nomad
        return len(self.stage.fleet.nodes) == count == len(nomad.nodes()) - 1 and len(nomad.running("web")) == 2

    def play(self) -> None:
        nomad = self.stage.nomad
        self.requests = 200
        self.watch("Traffic rises to 200 requests a second, at a target of 70 a node.", lambda: self.has_nodes(3))
        self.requests = 60
        self.watch(
            "Traffic falls to 60. The oldest nodes drain, so the web tasks must move.", lambda: self.has_nodes(1)
        )
        nomad.submit("report", 3, 700, batch=8, job={"Datacenters": ["dc1"]})
        nomad.submit("giant", 1, 9000, batch=8, job={"Datacenters": ["dc1"]})
        self.watch(
            "Batch work arrives that fits on no node: three tasks that a new node could run, and one that none could.",
            lambda: len(nomad.running("report")) > 0 and self.has_nodes(4),
        )
        print("\n$ tidewright explain workers\n" + cli("explain", "-address", self.url, "workers").stdout, end="")
        self.watch("The batch work ends.", lambda: self.has_nodes(1))
        for job in ("report", "giant"):
            nomad.api(f"job/{job}?purge=true", method="DELETE")
        killed = self.stage.fleet.killed_busy
        print(
            f"\n{len(self.stage.group.terminated)} instances were terminated, {len(killed)} of them with a task running."
        )
        if killed:
            sys.exit(1)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Shared() as shared, Stage(shared) as stage:
        try:
            demo = Demo(stage)
            demo.play()
            while "--keep" in sys.argv:
                demo.play()
            print("Cleaning up. `make demo KEEP=1` repeats this until Ctrl-C.")
        except KeyboardInterrupt:
            print("\nCleaning up.")
        except (StartError, AssertionError) as error:
            sys.exit(f"\nThe demo stopped: {error}")
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)


if __name__ == "__main__":
    main()

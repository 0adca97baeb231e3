"""A pool in the middle of a drain, and a job in its cooldown."""

from pathlib import Path

from rig.stage import Stage
from rig.tidewright import block, check

STORED = Path(__file__).parent / "stored"
GROUP = "released"
LEASE = "var/nomad-autoscaler/lock"
HIGH_AVAILABILITY = block("high_availability", enabled=True, lock_ttl="3s", lock_delay="1s")
# So that what was stored on one day still holds on any later one.
CENTURY = "876000h"
HISTORY = block("history", retention=CENTURY)


def write_policy(stage: Stage, group: str) -> None:
    stage.pool_policy(check("want"), cooldown=CENTURY, target={"aws_asg_name": group, "node_purge": True})

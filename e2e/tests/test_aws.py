"""What AWS does to a group by itself, and how it says no."""

import time

from rig.aws import TERMINATE, refusal
from rig.nomad import Client
from rig.procs import throughout, until
from rig.tidewright import check

WANT = check("want", query_window="instant")


def test_throttled_reads_slow_down_and_recover(stage):
    stage.pool(1)
    stage.gauge("want", 1)
    for n in range(10):
        stage.pool_policy(WANT, name=f"pool{n}")
    agent = stage.agent()
    agent.says("steady", "pool9")
    calls = []
    stage.group.fault = lambda *_: calls.append(time.monotonic()) or refusal("Throttling", "Rate exceeded")
    agent.says("reads are slowed down", "pool9")
    time.sleep(4)
    before = len(calls)
    time.sleep(6)
    # Unslowed, these policies make over a hundred. The SDK tries each of two probes three times.
    assert len(calls) - before <= 6
    stage.group.fault = lambda *_: None
    agent.says("steady", "pool9")


def test_an_instance_that_is_already_gone_does_not_hold_scale_in(stage):
    stage.pool(3)
    raced = []
    stage.group.fault = lambda asked, carry_out: (
        raced.append(carry_out()) if asked["Action"] == TERMINATE and not raced else None
    )
    stage.gauge("want", 2)
    stage.pool_policy(WANT)
    stage.agent()
    until(lambda: raced, "first termination")
    stage.gauge("want", 1)
    until(lambda: stage.group.desired == 1, "second termination")


def test_a_replacement_that_starts_before_the_old_instance_ends_drains_nothing(stage):
    stage.pool(2)
    stage.group.beyond = {"i-replacement": "InService"}
    Client(stage.nomad, "i-replacement", node_class="work")
    stage.gauge("want", 1)
    stage.pool_policy(WANT, high=2)
    explanation = stage.agent().says("the group is 1 over its desired capacity of 2")
    assert (explanation["serving"], explanation["leaving"]) == (2, 1)
    throughout(lambda: not stage.nomad.cordoned(), "no node is drained")


def test_a_retained_instance_is_reported_and_no_longer_retiring(stage):
    stage.pool(2)
    stage.group.termination_takes = 3600
    stage.gauge("want", 1)
    stage.pool_policy(WANT)
    agent = stage.agent()
    (instance,) = until(lambda: list(stage.group.terminated), "termination")
    stage.group.beyond = {instance: "Terminating:Retained"}
    explanation = agent.says(f"{instance}: the cloud has given up its termination")
    assert (explanation["retirements"], explanation["leaving"]) == ([], 0)
    throughout(lambda: len(stage.nomad.cordoned()) == 1, "its node stays ineligible")


def test_a_node_in_a_running_warm_pool_takes_no_work_until_it_is_bought_back(stage):
    stage.pool(1)
    group = stage.group
    reuse = "<InstanceReusePolicy><ReuseOnScaleIn>true</ReuseOnScaleIn></InstanceReusePolicy>"
    group.settings = f"<WarmPoolConfiguration><PoolState>Running</PoolState>{reuse}</WarmPoolConfiguration>"
    group.extra = ["i-reused"]
    node = Client(stage.nomad, "i-reused", node_class="work").id

    def move_it(asked, _):
        if asked["Action"].startswith("Describe"):
            return None
        group.extra = [] if asked["Action"] == TERMINATE else ["i-reused"]
        return 200, f"<{asked['Action']}Response><{asked['Action']}Result/></{asked['Action']}Response>"

    group.fault = move_it
    stage.gauge("want", 1)
    keys = {"node_selector_strategy": "newest_create_index", "node_purge": True, "retry_interval": "1s"}
    stage.pool_policy(WANT, target=keys)
    agent = stage.agent()
    until(lambda: "while its instance is in the warm pool" in agent.log, "parking")
    throughout(lambda: stage.nomad.cordoned() == {node}, "the node is neither purged nor eligible")
    agent.restart()
    stage.gauge("want", 2)
    until(lambda: not stage.nomad.cordoned(), "return of the node")
    assert agent.says('"serving": 2')["starting"] == 0 and group.extra == ["i-reused"]

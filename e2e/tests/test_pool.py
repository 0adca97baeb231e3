"""The main job: a pool follows its checks."""

import json
import signal

import pytest

from rig.nomad import Client
from rig.procs import is_running, throughout, until
from rig.tidewright import check, plugin

CPU, MEMORY = "percentage-allocated_cpu", "percentage-allocated_memory"


def test_a_pool_grows_drains_shrinks_and_is_purged(stage):
    stage.pool(1)
    stage.nomad.run("web", 2)
    stage.gauge("load", 210)
    keys = {"node_purge": True, "node_selector_strategy": "oldest_create_index"}
    stage.pool_policy(check("load", "target-value", {"target": 70}, source="metrics"), high=3, target=keys)
    agent = stage.agent(plugin("apm", "metrics", "prometheus", address=stage.to_prometheus.url), "-log-json")
    until(lambda: len(stage.fleet.nodes) == 3, "three nodes")
    newest = stage.fleet.nodes[-1]
    stage.gauge("load", 20)
    until(lambda: stage.nomad.nodes() == {newest}, "purge of the two oldest", 60)
    until(lambda: stage.nomad.running("web") == [newest, newest], "move of both tasks")
    assert stage.group.desired == 1

    plugins = agent.plugins()
    agent.signal(signal.SIGTERM)
    assert agent.child.wait(10) == 0 and not any(map(is_running, plugins.values()))
    lines = [json.loads(line) for line in agent.log.splitlines()]
    assert any(line["@message"].startswith("pool: scaling out from 1 to 3.") for line in lines)
    assert any(line["@module"] == "plugin.aws-asg" and "purged" in line["@message"] for line in lines)


def test_one_class_in_two_datacenters_is_two_pools(stage):
    stage.pool(2, datacenter="west", memory_total_mb=14495)
    Client(stage.nomad, datacenter="north", node_class="work", memory_total_mb=72475)
    stage.nomad.run("west", 1, 50, 2176, job={"Datacenters": ["west"]})
    stage.nomad.run("north", 1, 50, 51192, job={"Datacenters": ["north"]})
    stage.pool_policy(check(MEMORY, "target-value", {"target": 80}), target={"datacenter": "west"})
    agent = stage.agent()
    until(lambda: stage.group.desired == 1, "scale-in")
    (action,) = [
        run["decision"] for run in agent.api("history", policy="pool") if run["decision"]["outcome"] == "scale_in"
    ]
    assert (round(action["checks"][0]["value"], 3), action["count"], action["desired"]) == (7.506, 2, 1)
    assert 'it has datacenter "north", not "west"' in agent.cli("explain", "-all-nodes", "pool")


def test_one_check_that_holds_keeps_the_pool(stage):
    stage.pool(2)
    stage.nomad.run("web", 2, 925, 510)
    rule = {"lower_bound": 0, "upper_bound": 75, "delta": -1, "within_bounds_trigger": 1}
    stage.pool_policy(check(CPU, "threshold", rule), check(MEMORY, "threshold", rule))
    explanation = stage.agent().says("other_check_holds")
    assert [it["vote"] for it in explanation["checks"]] == ["hold", 1] and not stage.nomad.cordoned()
    stage.nomad.api("job/web", method="DELETE")
    until(lambda: stage.group.desired == 1, "scale-in once both agree")


def test_no_data_holds_scale_in_but_not_min_or_scale_out(stage):
    stage.pool(1)
    stage.gauge("load", 10)
    checks = [check(query, "target-value", {"target": 70}) for query in ("absent", "load", "0/0")]
    stage.pool_policy(*checks, low=2, high=3)
    agent = stage.agent()
    agent.says('"serving": 2')
    stage.pool_policy(*checks, low=1, high=3)
    assert [it["vote"] for it in agent.says('"min": 1')["checks"]] == ["no_data", 1, "no_data"]
    throughout(lambda: not stage.nomad.cordoned(), "nothing drains")
    stage.gauge("load", 100)
    until(lambda: stage.group.desired == 3, "scale-out")


@pytest.mark.parametrize("word", [True, "true"])
def test_a_dry_run_changes_nothing(stage, word):
    stage.pool(2)
    stage.pool_policy(check("", "fixed-value", {"value": 1}, name="one"), target={"dry_run": word}, cooldown="3s")
    agent = stage.agent()
    until(lambda: agent.log.count("would scale in from 2 to 1") >= 2, "two rehearsals")
    assert stage.group.writes == [] and not stage.nomad.cordoned()
    until(lambda: "holding at 2 (dry run)" in agent.cli("history", "pool"), "marked hold")


@pytest.mark.parametrize(
    ("selector", "chosen"),
    [("least_busy", 1), ("empty", 1), ("empty_ignore_system", 1), ("newest_create_index", 2), ("cheapest_to_move", 1)],
)
def test_each_selector_picks_its_node(stage, selector, chosen):
    stage.pool(3)
    nodes = stage.fleet.nodes
    for index in (0, 2):
        stage.nomad.run(f"batch{index}", 1, 300, batch=3600, node=nodes[index])
    stage.pool_policy(check("", "fixed-value", {"value": 2}, name="two"), target={"node_selector_strategy": selector})
    stage.agent()
    assert until(stage.nomad.cordoned, "drain") == {nodes[chosen]}
    stage.nomad.api("job/batch2", method="DELETE")
    until(lambda: stage.group.terminated, "termination")


def test_a_window_and_its_offset_reach_prometheus(stage):
    stage.pool(0)
    stage.gauge("unused", 0)
    checks = [
        check("vector(time())", name="newest", query_window="10m", query_window_offset="1h"),
        check("vector(time())", name="oldest", query_window="10m", aggregate="min"),
        check("vector(time())", name="instant", query_window="instant"),
        check("vector(time())", name="a week", query_window="168h", aggregate="min"),
    ]
    stage.pool_policy(*checks, low=0, high=0)
    agent = stage.agent()
    newest, oldest, instant, week = (it["value"] for it in agent.says("capped_by_max")["checks"])
    assert [instant - newest, instant - oldest] == pytest.approx([3600, 600], abs=5)
    assert 604_000 < instant - week <= 604_805
    received = stage.to_prometheus.received
    until(lambda: agent.api("history", policy="pool")[-1]["evaluations"] > 6, "more evaluations")
    assert stage.to_prometheus.received - received < 400_000, "the week was fetched whole again"


def test_the_agent_gathers_a_window_for_a_source_that_knows_only_the_present(stage):
    stage.pool(1)
    stage.nomad.run("web", 1, 400)
    stage.pool_policy(check(CPU, name="now"), check(CPU, name="peak", query_window="10m", aggregate="max"), high=1)
    agent = stage.agent()

    def values():
        return [it["value"] for it in agent.api("explain", policy="pool")["checks"]]

    until(lambda: values() == [40, 40], "first reading")
    stage.nomad.api("job/web?purge=true", method="DELETE")
    until(lambda: values() == [0, 40], "fall with the peak kept")

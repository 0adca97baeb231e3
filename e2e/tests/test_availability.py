"""Several agents, and servers and processes that die, freeze and come back."""

import json
import os
import signal
import time

import pytest

from rig.aws import refusal
from rig.procs import throughout, until
from rig.tidewright import block, check, cli, follows

HA = block("high_availability", enabled=True, lock_ttl="7s", lock_delay="1s")


def leaders(agents):
    return [agent for agent in agents if agent.api("status")["role"] == "leader"]


def test_a_frozen_leader_stops_acting_before_another_starts(stage):
    stage.pool(3)
    stage.occupy()
    stage.gauge("want", 2)
    stage.pool_policy(check("want"), target={"node_purge": True, "retry_interval": "1s"})
    # Each agent signs its calls with its own key.
    agents = [stage.agent(HA, env={"AWS_ACCESS_KEY_ID": f"AKID{n}X"}) for n in range(3)]
    frozen, *others = agents
    (node,) = until(stage.nomad.cordoned, "drain")
    assert leaders(agents) == [frozen] and frozen.url in others[0].cli("status")

    # The old leader's plugin keeps trying to terminate, for as long as it believes that it may.
    tries = []

    def throttle(asked, _):
        if asked["Action"].startswith("Describe"):
            return None
        tries.append(next(n for n in range(3) if f"AKID{n}X" in asked["Authorization"]))
        return refusal("Throttling") if tries.count(1) + tries.count(2) < 4 else None

    stage.group.fault = throttle
    stage.nomad.api(f"job/batch-{node[:8]}", method="DELETE")
    until(lambda: tries, "first try")
    frozen.signal(signal.SIGSTOP)
    (successor,) = until(lambda: leaders(others), "successor")
    old_tries = tries.count(0)
    until(lambda: node not in stage.nomad.nodes(), "end of the retirement")
    frozen.signal(signal.SIGCONT)
    until(lambda: frozen.api("status")["role"] == "standby" and not frozen.plugins(), "standing down")
    throughout(lambda: leaders(agents) == [successor], "there is one leader")
    assert tries == [0] * old_tries + [agents.index(successor)] * 4
    assert stage.group.desired == 2 and len(stage.group.terminated) == 1


def test_a_clean_stop_hands_over_cooldowns_and_pauses_without_the_wait(stage):
    patient = block("high_availability", enabled=True, lock_ttl="1h")
    stage.gauge("want", 2)
    stage.nomad.submit("web", 1, Scaling=follows("want", cooldown="1h"))
    first, second = stage.agent(patient), stage.agent(patient)
    first.says("already_ordered", "default/web/g")
    assert first.api("pause", {"all": True, "direction": "in"})["warnings"] == []
    stage.gauge("want", 3)
    first.signal(signal.SIGTERM)
    assert second.says("cooling down", "default/web/g")["reason_codes"][-1] == "paused"
    assert first.child.wait(10) == 0 and stage.nomad.count("web") == 2


def test_a_leader_that_is_cut_off_stands_down_and_a_foreign_variable_is_left(stage):
    stage.nomad.api("var/nomad-autoscaler/lock", {"Items": {"password": "theirs"}}, "PUT")
    agent = stage.agent(HA)
    until(lambda: "it holds something else" in agent.cli("status"), "refusal")
    assert stage.nomad.api("var/nomad-autoscaler/lock")["Items"] == {"password": "theirs"}
    stage.nomad.api("var/nomad-autoscaler/lock", method="DELETE")
    until(lambda: leaders([agent]), "leader")
    stage.to_nomad.cut()
    until(lambda: not leaders([agent]), "standing down")
    stage.to_nomad.mend()
    until(lambda: leaders([agent]), "return")


def test_a_pause_that_cannot_reach_nomad_says_so_and_outlasts_the_outage(stage):
    assert stage.nomad
    agent = stage.agent(block("high_availability", enabled=True, lock_ttl="8s"))
    until(lambda: leaders([agent]), "leader")
    stage.to_nomad.cut()
    held = agent.api("pause", {"all": True})
    assert "not in Nomad yet" in held["warnings"][0]
    until(lambda: not leaders([agent]), "standing down")
    stage.to_nomad.mend()
    until(lambda: leaders([agent]), "return")
    assert agent.api("status")["pauses"] == held["pauses"]


@pytest.mark.parametrize("name", ["prometheus", "pass-through", "nomad-apm", "aws-asg", "nomad-target"])
def test_a_killed_or_frozen_plugin_is_replaced(stage, name):
    stage.pool(1)
    stage.gauge("want", 1)
    stage.nomad.submit("web", 0, Scaling=follows("want"))
    stage.pool_policy(check("want"), check("node_blocked_allocations/node_class=work", source="nomad-apm"))
    agent = stage.agent("", "-log-level", "debug")
    agent.says("other_check_holds")
    until(lambda: stage.nomad.count("web") == 1, "first scale-out")
    starts = agent.log.count(f'started the plugin "{name}"')
    os.kill(agent.plugins()[name], signal.SIGKILL)
    until(lambda: agent.log.count(f'started the plugin "{name}"') > starts, "restart")
    frozen = agent.plugins()[name]
    os.kill(frozen, signal.SIGSTOP)
    stage.gauge("want", 2)
    policy = "default/web/g" if name == "nomad-target" else "pool"
    until(lambda: "no answer in 15s" in str(agent.api("history", policy=policy)), "named trouble", pace=0.5)
    until(
        lambda: stage.group.desired == 2 == stage.nomad.count("web") and agent.plugins().get(name, frozen) != frozen,
        "recovery",
    )


def test_scaling_goes_on_through_nomads_leader_changes(stage):
    stage.nomad_options = {"servers": 3}
    stage.pool(2)
    nomad = stage.nomad
    stage.occupy()
    stage.gauge("want", 1)
    nomad.submit("web", 0, Scaling=follows("want", high=9))
    stage.pool_policy(check("want"), target={"node_purge": True})
    agent = stage.agent(block("high_availability", enabled=True, lock_ttl="10s", lock_delay="1s"))
    (node,) = until(nomad.cordoned, "drain")

    def leading_server():
        index = [str(ports["rpc"]) for ports in nomad.ports].index(
            until(lambda: nomad.api("status/leader"), "leader").rpartition(":")[2]
        )
        nomad.url = nomad.urls[(index + 1) % 3]
        return nomad.servers[index]

    server = leading_server()
    server.kill()
    until(lambda: nomad.api(f"job/batch-{node[:8]}", method="DELETE"), "new leader")
    until(lambda: node not in nomad.nodes(), "end of the retirement", 90)
    server.start()
    time.sleep(3)
    server = leading_server()
    server.signal(signal.SIGSTOP)
    stage.gauge("want", 2)
    time.sleep(5)
    server.signal(signal.SIGCONT)
    until(lambda: stage.group.desired == 2 == nomad.count("web"), "scale-out", 90)

    stage.to_nomad.cut()
    agent.says("cannot reach Nomad")
    stage.to_nomad.mend()
    stage.gauge("want", 3)
    until(lambda: stage.group.desired == 3, "scale-out after the outage")
    assert len(stage.group.terminated) == 1


def test_scaling_resumes_after_prometheus_freezes_or_dies_and_aws_throttles(stage):
    stage.pool(1)
    stage.gauge("want", 1)
    stage.pool_policy(check("want"), block("fallback", after="2s", count=2))
    agent = stage.agent()
    agent.says("steady")
    server = stage.shared.prometheus.process
    server.signal(signal.SIGSTOP)
    try:
        agent.says("prometheus: ")
    finally:
        server.kill()
    try:
        until(lambda: stage.group.desired == 2, "fallback")
        # First, since a restarted Prometheus gives the old value until it has scraped, and that asks for a scale-in.
        stage.group.fault = lambda *_: refusal("Throttling", "Rate exceeded")
        agent.says("Throttling: Rate exceeded")
    finally:
        server.start()
    stage.gauge("want", 3)
    stage.group.fault = lambda *_: None
    until(lambda: stage.group.desired == 3, "recovery")
    assert not stage.group.terminated


@pytest.mark.parametrize("command", ["agent", "plan"])
def test_load_that_rises_while_the_target_is_slow_to_answer_is_seen(stage, command):
    stage.pool(2)
    stage.gauge("want", 1)
    policy = stage.pool_policy(check("want"), evaluation_interval="1h", cooldown="1h")
    stage.group.fault = lambda *_: time.sleep(1) or stage.gauge("want", 3)
    if command == "agent":
        agent = stage.agent()
        decision = until(lambda: agent.api("history", policy="pool"), "decision")[0]["decision"]
    else:
        (stage.home / "agent.hcl").write_text(stage.config())
        (decision,) = json.loads(
            cli("plan", "-json", "-config", stage.home / "agent.hcl", policy, env=stage.env).stdout
        )
    assert (decision["outcome"], decision["desired"]) == ("scale_out", 3)


def test_a_schedule_that_closes_while_the_target_is_slow_to_answer_holds(stage):
    stage.pool(2)
    stage.gauge("want", 1)
    closes = int(time.time()) + 6
    opened = time.gmtime(closes - 600)
    window = block("schedule", start=f"{opened.tm_min} {opened.tm_hour} * * *", duration=f"{600 + opened.tm_sec}s")
    stage.pool_policy(check("want"), window)
    stage.group.fault = lambda *_: time.sleep(max(0, closes + 0.1 - time.time()))
    stage.agent().says("Outside its schedule")
    assert not stage.nomad.cordoned() and not stage.group.writes

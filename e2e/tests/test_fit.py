"""Scaling by what fits."""

import os
import signal

import pytest

from rig.nomad import Client
from rig.procs import throughout, until
from rig.tidewright import check

REQUIRED = check("required_nodes", bypass_cooldown=True)


def test_blocked_work_wakes_the_policy_and_gets_the_nodes_it_needs(stage):
    stage.pool(1, boot=2)
    stage.pool_policy(REQUIRED, evaluation_interval="1h", cooldown="1h")
    agent = stage.agent()
    agent.says("could be emptied")
    stage.nomad.run("first", 3, 600)
    assert stage.group.desired == 3
    agent.says("no node could be emptied, so required_nodes needs 3 nodes")
    os.kill(agent.plugins()["aws-asg"], signal.SIGKILL)
    stage.nomad.run("second", 4, 400)
    assert stage.group.desired == 4


@pytest.mark.parametrize("seen_in", ["stream", "list"])
def test_a_blocked_canary_gets_one_node(stage, seen_in):
    stage.pool(1, boot=2)
    stage.pool_policy(REQUIRED, cooldown="1h")
    if seen_in == "stream":
        stage.agent().says("could be emptied")
    update = {"MaxParallel": 1, "Canary": 1, "MinHealthyTime": 10**8}
    stage.nomad.run("web", 1, 600, Update=update)
    stage.nomad.submit("web", 1, 610, Update=update)
    if seen_in == "list":
        stage.agent()
    until(lambda: len(stage.nomad.running("web")) == 2, "canary")
    throughout(lambda: stage.group.desired == 2, "one node is enough")


def test_a_thousand_allocations_that_can_never_fit_launch_nothing(stage):
    stage.pool(1)
    stage.pool_policy(
        REQUIRED, check("blocked_allocations"), check("percentage-demanded_cpu", "target-value", {"target": 70})
    )
    agent = stage.agent()
    stage.nomad.submit("huge", 1000, 5000)
    stage.nomad.submit("picky", Constraints=[{"LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "plan9"}])
    agent.says("default/huge/g has 1000 blocked allocations, and no new node could run it: it needs 5000 MHz of CPU")
    agent.says("its constraint `${attr.kernel.name} = plan9` is not met")
    throughout(lambda: stage.group.writes == [], "nothing is launched")


def test_a_pool_wakes_from_zero_learns_and_goes_back(stage):
    stage.pool(0)
    stage.pool_policy(REQUIRED, low=0)
    agent = stage.agent()
    agent.says('"count": 0')
    stage.nomad.submit("huge", 1, 5000)
    until(lambda: stage.group.terminated, "trial node that comes and goes")
    throughout(lambda: stage.group.desired == 0, "it is not tried again")
    stage.nomad.submit("batch", batch=3)
    until(lambda: len(stage.group.terminated) == 2 and stage.group.desired == 0, "return to zero")
    assert [it["ClientStatus"] for it in stage.nomad.api("job/batch/allocations")] == ["complete"]


def test_a_static_node_in_the_pool_is_not_bought_again(stage):
    stage.pool(0)
    static = Client(stage.nomad, node_class="work", cpu_total_compute=4000)
    stage.nomad.run("resident", 1, 3900, node=static.id)
    stage.pool_policy(REQUIRED, low=0, evaluation_interval="1h")
    assert stage.agent().says("counts only as room")["desired"] == 0
    stage.nomad.run("first", 1, 600)
    stage.nomad.run("second", 2, 600)
    throughout(lambda: stage.group.desired == 3, "there is a node for each allocation", 2)


def test_a_node_with_scale_in_protection_costs_no_other_its_batch_work(stage):
    stage.pool(2)
    busy, idle = stage.fleet.nodes
    stage.nomad.run("report", batch=3600, node=busy)
    protection = {"InstanceIds": [stage.fleet.instance_of(idle)]}
    stage.group.change("set_instance_protection", ProtectedFromScaleIn=True, **protection)
    stage.pool_policy(REQUIRED, target={"scale_in_protection": True})
    assert stage.agent().says("the target will not remove it")["desired"] == 2
    stage.group.change("set_instance_protection", ProtectedFromScaleIn=False, **protection)
    until(lambda: stage.fleet.nodes == [busy], "removal of the idle node")


@pytest.mark.parametrize("asked_by", ["required_nodes", "fixed-value"])
def test_the_replacement_of_a_dying_node_is_kept_for_its_services(stage, asked_by):
    stage.pool(2)
    stage.nomad.run("web", 2, 800)
    # As during a lifecycle hook: AWS has begun to terminate it, and its node knows nothing of that.
    dying = stage.fleet.instance_of(stage.fleet.nodes[0])
    stage.group.terminated[dying] = float("inf")
    stage.group.moto.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=dying, ShouldDecrementDesiredCapacity=False
    )
    until(lambda: len(stage.fleet.nodes) == 3, "replacement")
    if asked_by == "required_nodes":
        stage.pool_policy(REQUIRED, target={"node_fit_check": False})
        stage.agent().says("no node could be emptied")
    else:
        stage.pool_policy(check("", "fixed-value", {"value": 1}, name="one"))
        stage.agent().says("no node can go")
    assert not stage.nomad.cordoned()


def test_no_node_is_drained_whose_services_would_not_fit(stage):
    stage.pool(3)
    stage.nomad.run("web", 3, 510)
    cpu = check("percentage-allocated_cpu", "target-value", {"target": 80})
    stage.pool_policy(cpu)
    stage.agent().says("would not fit on the nodes that stay")
    assert not stage.nomad.cordoned()
    stage.pool_policy(cpu, target={"node_fit_check": False})
    until(stage.nomad.cordoned, "drain with the check off")

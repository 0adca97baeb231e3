"""What policies, reloads and clients share in one agent, and what they must not do to each other."""

import base64
import json
import signal
import socket
from contextlib import closing
from urllib.parse import urlsplit

from rig.procs import Site, throughout, until
from rig.tidewright import check, follows, plugin


def test_two_groups_of_one_pool_do_not_count_on_each_others_room(stage):
    stage.pool(2)
    other = stage.add_group("other", 1000, 2).group
    # Each node takes two, so any one node can go, and no two.
    stage.nomad.run("web", 5, 450)
    stage.gauge("want", 1)
    stage.pool_policy(check("want"), name="a")
    stage.pool_policy(check("want"), name="b", target={"aws_asg_name": other.name})
    stage.agent()
    until(lambda: stage.group.desired + other.desired == 3, "one scale-in", 60)
    throughout(lambda: stage.group.desired + other.desired == 3 and len(stage.nomad.cordoned()) == 1, "no more go")
    until(lambda: len(stage.nomad.running("web")) == 5, "start of every allocation")


def test_history_has_what_the_target_did(stage):
    stage.pool(4)
    stage.occupy()
    stage.gauge("want", 1)
    stage.pool_policy(check("want"), target={"max_parallel_drains": 1})
    agent = stage.agent()
    agent.says("declined")
    (action,) = [
        run["decision"] for run in agent.api("history", policy="pool") if run["decision"]["outcome"] == "scale_in"
    ]
    assert (action["count"], action["desired"]) == (4, 3) and "partly_done" in action["reason_codes"]


def test_echoed_credentials_are_hidden_and_ordinary_words_are_not(stage):
    def complain(request, _):
        return 400, json.dumps({"status": "error", "error": f"bad login {request.headers['Authorization']}"})

    echo = stage.enter_context(closing(Site(complain)))
    stage.nomad.submit("production", 1, Scaling=follows("want"))
    keys = {"basic_auth_user": "me", "basic_auth_password": "hunter2-long", "header_X-Env": "production"}
    agent = stage.agent(plugin("apm", "prometheus", address=echo.url, **keys))
    shown = str(agent.says("bad login", "default/production/g")) + agent.log
    assert "default/production/g" in agent.log and base64.b64encode(b"me:hunter2-long").decode() not in shown


def test_a_half_sent_request_is_dropped(stage):
    address = urlsplit(stage.agent().url)
    with socket.create_connection((address.hostname, address.port), timeout=20) as client:
        client.sendall(b"GET /v1/status HTTP/1.1\r\n")
        assert b"200" not in client.recv(100)


def test_what_a_killed_agent_left_is_cleared_and_a_live_agents_is_not(stage):
    temporary = stage.home / "t"
    temporary.mkdir()
    stage.gauge("want", 1)
    stage.nomad.submit("web", 1, Scaling=follows("want"))

    def start():
        before = set(temporary.iterdir())
        agent = stage.agent(env={"TMPDIR": str(temporary)})
        agent.says('"count": 1', "default/web/g")
        return agent, set(temporary.iterdir()) - before

    _, of_the_live = start()
    killed, of_the_killed = start()
    killed.signal(signal.SIGKILL)
    killed.child.wait()
    _, of_the_new = start()
    assert of_the_killed and set(temporary.iterdir()) == of_the_live | of_the_new

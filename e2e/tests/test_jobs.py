"""Policies in jobs, reloads, and the ways of reaching Nomad and Prometheus."""

import base64
import json
import signal
import socket
import ssl
import subprocess
import urllib.error
from contextlib import closing

import pytest

from rig.nomad import Client
from rig.procs import LOOPBACK, call, throughout, tool, until
from rig.relay import Relay
from rig.tidewright import block, check, cli, follows, plugin, scaling

WEB = "default/web/g"


@pytest.mark.every_nomad
def test_a_job_follows_its_policy_and_records_why(stage):
    nomad = stage.nomad
    stage.gauge("want", 3)
    nomad.submit("web", 1, Scaling=follows("want"))
    nomad.submit("broken", 1, Scaling=follows("want", cooldown="soon"))
    agent = stage.agent()
    assert agent.says("already_ordered", WEB)["starting"] == 3
    (event,) = nomad.api("job/web/scale")["TaskGroups"]["g"]["Events"]
    assert (event["Count"], event["Message"].split(" (")[0]) == (3, "follow wants 3 allocations")
    assert 'Problem: default/broken/g: `cooldown` is "soon"' in agent.cli("status")

    nomad.api("job/web", method="DELETE")
    stage.gauge("want", 5)
    if nomad.version < (1, 10):
        agent.says("the job is stopped", WEB)
    else:
        # Nomad disables a stopped job's policies.
        until(lambda: agent.api("status")["policies"] == [], "end of the policy")
    assert nomad.count("web") == 3
    nomad.api("job/web?purge=true", method="DELETE")
    until(lambda: agent.api("status")["policies"] == [], "end of the policy")


@pytest.mark.every_nomad
def test_a_deployment_is_waited_out_without_a_cooldown(stage):
    nomad = stage.nomad
    stage.gauge("want", 2)
    nomad.submit("web", 1, Scaling=follows("want", cooldown="1h"), Update={"MaxParallel": 1, "MinHealthyTime": 10**8})
    until(lambda: nomad.api("job/web/deployment"), "deployment")
    stage.agent().says("a deployment is running", WEB)
    Client(nomad)
    until(lambda: nomad.count("web") == 2, "scale-out after it")


def test_a_group_scales_on_its_allocations_usage(stage):
    Client(stage.nomad)
    usage = {"query": "sum_memory", "strategy": [{"target-value": [{"target": 10**12}]}]}
    stage.nomad.run("web", 2, Scaling=follows("", 1, check=[{"memory": [usage]}]))
    agent = stage.agent()
    until(lambda: stage.nomad.count("web") == 1, "scale-in")
    assert 10**5 < agent.says("steady", WEB)["checks"][0]["value"] < 10**9


def test_only_the_named_namespaces_are_scaled_over_few_connections(stage):
    nomad = stage.nomad
    stage.gauge("want", 1)
    for namespace in ("a", "b", "c"):
        nomad.api(f"namespace/{namespace}", {"Name": namespace})
        for n in range(60):
            nomad.submit(f"job{n}", 0, Scaling=follows("want", evaluation_interval="3s"), job={"Namespace": namespace})
    stage.agent("", "-nomad-namespace", "a", "--nomad-namespace=b")
    until(
        lambda: all(nomad.count(f"job{n}", namespace) == 1 for namespace in "ab" for n in range(60)),
        "scale-out of 120 jobs",
        60,
        1,
    )
    assert nomad.count("job0", "c") == 0 and len(stage.to_nomad.links) <= 16


def test_a_reload_is_all_or_nothing_and_keeps_flags_and_cooldowns(stage):
    nomad = stage.nomad
    nomad.submit("web", 1)
    stage.gauge("want", 9)

    def policy(high, **keys):
        stage.write(
            scaling("web", check("want"), block('target "nomad-target"', Job="web", Group="g"), high=high, **keys)
        )

    policy(2, cooldown="1h")
    agent = stage.agent("", "-nomad-address", stage.to_nomad.url, nomad={"address": f"http://{LOOPBACK}:1"})
    until(lambda: nomad.count("web") == 2, "first scale-out")
    policy(3, cooldown="1h")
    assert agent.api("agent/reload", method="PUT") == ""
    assert agent.says("cooling down", "web")["max"] == 3

    good = agent.config.read_text()
    for broken, cause in [
        ("nomad {", "agent.hcl:1"),
        (good.replace(stage.to_prometheus.url, "http://127.0.0.1:1") + plugin("apm", "instana"), "Go plugin binary"),
    ]:
        agent.config.write_text(broken)
        with pytest.raises(urllib.error.HTTPError) as refused:
            agent.api("agent/reload", method="POST")
        assert cause in refused.value.read().decode() and cause in agent.cli("status")
    agent.signal(signal.SIGHUP)
    stage.write("scaling {")
    until(lambda: "policy.hcl:1" in agent.cli("status"), "report of the broken policy")
    assert agent.says("cooling down", "web")["checks"][0]["value"] == 9
    policy(4)
    until(lambda: nomad.count("web") == 4, "scale-out with no reload")


def test_mutual_tls_auth_and_headers_reach_both_servers(stage):
    def certificate(name):
        paths = stage.home / f"{name}.pem", stage.home / f"{name}.key"
        extensions = [
            "-addext",
            f"subjectAltName=DNS:{name},IP:{LOOPBACK}",
            "-addext",
            "basicConstraints=critical,CA:FALSE",
        ]
        new = [
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            f"/CN={name}",
            "-out",
            paths[0],
            "-keyout",
            paths[1],
        ]
        subprocess.run([tool("openssl"), *new, *extensions], check=True, capture_output=True)
        return [str(path) for path in paths]

    server, client = certificate("server.global.nomad"), certificate("client")
    contexts = [ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2)]
    for context in contexts:
        context.load_cert_chain(*server)
    contexts[0].load_verify_locations(client[0])
    contexts[0].verify_mode = ssl.CERT_REQUIRED
    stage.gauge("want", 2)
    stage.nomad.submit("web", 1, Scaling=follows("want"))
    nomad = stage.enter_context(closing(Relay(stage.nomad.urls, contexts[0])))
    prometheus = stage.enter_context(closing(Relay([stage.shared.prometheus.url], contexts[1])))
    keys = {"basic_auth_user": "me", "basic_auth_password": "open-sesame", "header_X-Scope-OrgID": "team"}
    env = {
        "NOMAD_CACERT": server[0],
        "NOMAD_CLIENT_CERT": client[0],
        "NOMAD_CLIENT_KEY": client[1],
        "NOMAD_TLS_SERVER_NAME": "server.global.nomad",
    }

    agent = stage.agent(
        plugin("apm", "prometheus", address=prometheus.url, ca_cert=client[0], **keys),
        env=env,
        nomad={"address": nomad.url},
    )
    agent.says("certificate", WEB)
    agent.config.write_text(
        stage.config(
            plugin("apm", "prometheus", address=prometheus.url, ca_cert=server[0], **keys), nomad={"address": nomad.url}
        )
    )
    agent.signal(signal.SIGHUP)
    until(lambda: stage.nomad.count("web") == 2, "scale-out")
    assert (
        base64.b64encode(b"me:open-sesame") in prometheus.last_request
        and b"x-scope-orgid: team" in prometheus.last_request
    )


def test_metrics_keep_their_names_in_every_format(stage):
    stage.gauge("want", 2)
    stage.nomad.submit("web", 1, Scaling=follows("want"))
    statsd, dog = (stage.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(2))
    addresses = {}
    for name, sink in (("statsd", statsd), ("dogstatsd", dog)):
        sink.bind((LOOPBACK, 0))
        sink.settimeout(10)
        addresses[f"{name}_address"] = f"{LOOPBACK}:{sink.getsockname()[1]}"
    agent = stage.agent(
        block("telemetry", prometheus_metrics=True, disable_hostname=True, dogstatsd_tags=["env:test"], **addresses)
    )
    policy = agent.says("already_ordered", WEB)["id"]

    text = agent.api("metrics", format="prometheus")
    labels = f'policy_id="{policy}",target_name="nomad-target",plugin_name="nomad-target"'
    expected = {
        "nomad_autoscaler_policy_total_num 1",
        f"nomad_autoscaler_scale_invoke_success_count{{{labels}}} 1",
        f'tidewright_policy_count{{policy="{WEB}",policy_id="{policy}"}} 2',
    }
    assert expected <= set(text.splitlines())
    linted = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=text, text=True, capture_output=True, check=False
    )
    assert "parsing error" not in linted.stderr
    until(
        lambda: "nomad-autoscaler.scale.evaluate_ms" in [sample["Name"] for sample in agent.api("metrics")["Samples"]],
        "sample in JSON",
    )
    until(lambda: b"nomad-autoscaler.policy.total_num:1|g\n" in statsd.recv(2000), "StatsD gauge", pace=0)
    until(lambda: b"nomad-autoscaler.policy.total_num:1|g|#env:test\n" in dog.recv(2000), "DogStatsD gauge", pace=0)
    with pytest.raises(urllib.error.HTTPError, match="405"):
        call(f"{agent.url}/v1/health", method="POST")


def test_shadowing_planning_and_validating_change_and_record_nothing(stage):
    stage.pool(2)
    stage.gauge("want", 1)
    stage.nomad.submit("web", 0, Scaling=follows("want"))
    policy = stage.pool_policy(check("want"))
    agent = stage.agent("high_availability { enabled = true }", "-dry-run")
    until(lambda: "default/web/g: would scale out" in agent.log and "pool: would scale in" in agent.log, "rehearsals")
    (plan,) = json.loads(cli("plan", "-json", "-config", agent.config, policy, env=stage.env).stdout)
    assert (plan["outcome"], plan["desired"], len(plan["nodes"])) == ("scale_in", 1, 2)
    assert (
        cli("validate", "-online", "-config", agent.config, env=stage.env).stdout
        == "Checked 2 policies: 0 errors, 0 warnings.\n"
    )
    stage.pool_policy(check("absent"), target={"aws_asg_name": "typo"}, name="other")
    online = cli("validate", "-online", "-config", agent.config, env=stage.env)
    assert online.returncode == 1 and 'no Auto Scaling group "typo"' in online.stdout

    throughout(lambda: not stage.nomad.cordoned() and stage.group.writes == [], "nothing changes", 1)
    assert not stage.nomad.api("job/web/scale")["TaskGroups"]["g"]["Events"] and not stage.nomad.api("vars")

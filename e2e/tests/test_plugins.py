"""Anyone's plugins under our agent, and ours under a Go host."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import urllib.error

import pytest

from rig.procs import ROOT, is_running, throughout, until
from rig.tidewright import BINARY, block, check, cli, plugin, scaling

HEADROOM = ROOT / "examples/python-plugin/headroom.py"


def ours(name):
    return BINARY.with_name(f"tidewright-{name}")


def counter(stage, go_programs, name, *checks, **keys):
    """A policy for the Go target. Returns a function that reads its count."""
    path = stage.home / f"{name}.count"
    if not path.exists():
        path.write_text("1")
    if not (stage.plugin_dir / "file-target").exists():
        shutil.copy(go_programs / "file-target", stage.plugin_dir)
    stage.write(scaling(name, *checks, block('target "file-target"', path=str(path), **keys)), f"{name}.hcl")
    return lambda: path.read_text().strip()


def test_a_python_strategy_drives_a_go_target_and_is_explained(stage, go_programs):
    (stage.plugin_dir / "headroom").symlink_to(HEADROOM)
    stage.gauge("busy", 2.5)
    count = counter(stage, go_programs, "pool", check("busy", "headroom", {"spare": 2}))
    agent = stage.agent(plugin("strategy", "headroom") + plugin("target", "file-target"))
    until(lambda: count() == "5", "scale-out")
    until(
        lambda: "It would allow 4 at 2.0 or below, and want 6 at 3.1 or above." in agent.cli("explain", "pool"),
        "turning points",
    )
    listed = {
        it["driver"]: it["version"] for it in json.loads(cli("plugin", "list", "-json", "-config", agent.config).stdout)
    }
    assert (listed["headroom"], listed["file-target"], listed["aws-asg"]) == (None, None, "0.1.0")


def test_a_plain_target_is_left_alone_while_it_blocks_in_scale(stage, go_programs):
    three = check("", "fixed-value", {"value": 3}, name="three")
    count = counter(stage, go_programs, "slow", three, takes="20s")
    agent = stage.agent(plugin("target", "file-target"))
    agent.says("Waiting for the target to finish", "slow")
    before = agent.plugins()["file-target"]
    counter(stage, go_programs, "other", three)
    shutil.copy(go_programs / "file-target", stage.home / "new")
    (stage.home / "new").rename(stage.plugin_dir / "file-target")
    agent.api("agent/reload", method="POST")
    assert agent.says("The target is not ready", "other")["count"] is None
    assert is_running(before) and agent.api("ready")
    until(lambda: count() == "3", "end of the call")
    until(lambda: not is_running(before), "swap after it")
    agent.says('"count": 3', "other")


def test_a_swap_takes_only_a_binary_that_works_and_matches_its_pin(stage, go_programs):
    def install(source):
        shutil.copy(source, stage.home / "new")
        (stage.home / "new").rename(stage.plugin_dir / "fixed-value")

    def refusal():
        with pytest.raises(urllib.error.HTTPError) as refused:
            agent.api("agent/reload", method="POST")
        return refused.value.read().decode()

    install(ours("fixed-value"))
    count = counter(stage, go_programs, "pool", check("", "fixed-value", {"value": 2}, name="two"))
    agent = stage.agent(plugin("target", "file-target"))
    until(lambda: count() == "2", "scale-out")
    first = agent.plugins()["fixed-value"]
    install(shutil.which("false"))
    assert "before its handshake" in refusal() and is_running(first)

    install(ours("fixed-value"))
    for digest in ("0" * 64, hashlib.sha256(ours("fixed-value").read_bytes()).hexdigest()):
        pinned = block('strategy "fixed-value"', driver="fixed-value", sha256=digest)
        agent.config.write_text(stage.config(plugin("target", "file-target") + pinned))
        if digest.startswith("00000000"):
            assert "not the pinned" in refusal() and is_running(first)
    assert agent.api("agent/reload", method="POST") == "" and not is_running(first)
    counter(stage, go_programs, "pool", check("", "fixed-value", {"value": 4}, name="four"))
    until(lambda: count() == "4", "scaling by the new process")


def test_no_plugin_outlives_a_killed_agent(stage, go_programs):
    (stage.plugin_dir / "headroom").symlink_to(HEADROOM)
    stage.gauge("busy", 1)
    counter(stage, go_programs, "pool", check("busy", "headroom"))
    agent = stage.agent(plugin("strategy", "headroom") + plugin("target", "file-target"))
    plugins = list(agent.plugins().values())
    os.kill(agent.child.pid, signal.SIGKILL)
    assert len(plugins) == 3
    until(lambda: not any(map(is_running, plugins)), "end of the plugins", 5)


@pytest.mark.parametrize(
    ("script", "mode", "words"),
    [
        (None, 0, "is not installed; put its executable at"),
        ("exit 0", 0o644, "is not executable; run chmod +x"),
        ("exec sleep 60", 0o755, "no handshake within 1s"),
        ("echo 'no module named grpc' >&2; exit 3", 0o755, 'last said "no module named grpc"'),
        ("echo hello; exec sleep 60", 0o755, 'its first line, "hello", is not a handshake'),
        (f"exec {ours('threshold')}", 0o755, "is of type strategy"),
        (f"exec {ours('prometheus')}", 0o755, 'calls itself "prometheus"'),
    ],
    ids=range(7),
)
def test_a_plugin_that_cannot_start_is_named_with_its_fix(stage, script, mode, words):
    if script:
        (stage.plugin_dir / "odd").write_text(f"#!/bin/sh\n{script}\n")
        (stage.plugin_dir / "odd").chmod(mode)
    with pytest.raises(RuntimeError) as ended:
        stage.agent(block('apm "mine"', driver="odd", start_timeout="1s" if "within 1s" in words else "30s"))
    assert 'apm plugin "mine"' in str(ended.value) and words in str(ended.value)
    assert stage.agents[0].child.returncode == 1


def test_an_unruly_plugin_harms_only_its_own_checks(stage, go_programs):
    (stage.plugin_dir / "unruly").symlink_to(ROOT / "e2e/rig/unruly.py")
    symptoms = {
        "nan": "the newest point is NaN",
        "negative": "pass-through: ",
        "leak": "<b>[hidden]</b>",
        "huge": "too large",
        "hang": "no answer in 15s",
    }
    counts = {
        query: counter(stage, go_programs, query, check(query, source="unruly")) for query in [*symptoms, "flood"]
    }
    for query in ("huge", "flood"):
        path = stage.policies / f"{query}.hcl"
        path.write_text(path.read_text().replace("500ms", "1h"))
    agent = stage.agent(plugin("apm", "unruly", api_token="open-sesame") + plugin("target", "file-target"))
    for query, symptom in symptoms.items():
        assert agent.says(symptom, query)["outcome"] == "error" and counts[query]() == "1"
    until(lambda: counts["flood"]() == "2", "answer behind the flood")
    assert "dropping output" in agent.log and len(agent.log) < 10**7 and "open-sesame" not in agent.log
    counter(stage, go_programs, "hang", check("fine", source="unruly"))
    until(lambda: counts["hang"]() == "2", "recovery")


def test_conformance_passes_good_plugins_and_fails_bad_ones(stage, go_programs):
    (stage.home / "count").write_text("2")
    good = [
        [HEADROOM],
        [go_programs / "file-target", "-key", f"path={stage.home}/count"],
        [ours("target-value"), "-key", "target=70"],
    ]
    for arguments in good:
        done = cli("plugin", "check", *arguments)
        assert done.returncode == 0 and "8 at once" in done.stdout, done.stdout
    for arguments, step in [
        ([shutil.which("true")], "handshake"),
        ([ours("prometheus")], "config"),
        ([ours("target-value")], "call"),
    ]:
        done = cli("plugin", "check", "-json", *arguments)
        assert done.returncode == 1 and [it["step"] for it in json.loads(done.stdout) if it["result"] == "failed"] == [
            step
        ]


def test_a_go_host_drives_our_plugins(stage, go_programs):
    def host(name, **config):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        child = stage.enter_context(subprocess.Popen([go_programs / "host", ours(name)], env=stage.env, **pipes))

        def ask(method, **request):
            child.stdin.write(f"{method} {json.dumps(request)}\n")
            return json.loads(child.stdout.readline())

        assert ask("PluginInfo")["name"] == name and ask("SetConfig", config=config) == {}
        return ask

    stage.pool(2)
    instant = {"from": "2026-01-01T00:00:00Z", "to": "2026-01-01T00:00:00Z"}
    points = host("prometheus", address=stage.shared.prometheus.url)
    (point,) = until(lambda: points("Query", query="vector(90)", time_range=instant).get("timestampedMetric"), "answer")
    action = host("target-value")(
        "Run", count=4, timestamped_metric=[point], check={"strategy": {"config": {"target": "60"}}}
    )["action"]
    assert (action["count"], action["direction"]) == ("6", "SCALING_DIRECTION_UP")

    target, keys = (
        host("aws-asg", nomad_address=stage.nomad.url),
        {"aws_asg_name": stage.group.name, "node_class": "work"},
    )
    status = target("Status", config=keys)
    assert (status["ready"], status["count"], list(status["meta"])) == (True, "2", ["tidewright.figures"])
    assert target("Scale", config=keys, action={"count": 2, "direction": 2})["error"] == "Aborted"
    assert target("Scale", config=keys | {"dry-run": "true"}, action={"count": -1, "direction": 1}) == {}
    throughout(lambda: not stage.nomad.cordoned(), "a dry run drains nothing", 1)
    assert target("Scale", config=keys, action={"count": 1, "direction": 2}) == {}
    until(lambda: stage.group.desired == 1, "termination in the background")

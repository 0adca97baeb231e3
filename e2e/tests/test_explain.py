"""The CLI, the API, the history, the webhook and the page."""

import json
import os
import re
import subprocess
import time
import urllib.error
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from rig.procs import ROOT, Site, call, tool, until
from rig.tidewright import block, check, cli, follows

WEB = "default/web/g"


def test_a_hold_is_explained_with_its_numbers(stage):
    stage.pool(2, "explained", cpu_total_compute=5000, memory_total_mb=1946)
    for node, sizes in zip(stage.fleet.nodes, [(710, 1024), (120, 400)], strict=True):
        stage.nomad.run(node[:8], 1, *sizes, node=node)
    stage.pool_policy(
        *(check(f"percentage-allocated_{name}", "target-value", {"target": 70}, name) for name in ("cpu", "memory")),
        high=2,
    )
    agent = stage.agent()
    agent.says("other_check_holds")
    assert re.sub(r"\ds ago", "3s ago", agent.cli("explain", "pool")).splitlines()[:5] == [
        "pool  aws-asg/explained  holding at 2 (2 serving)  min 1, max 2  checked 3s ago",
        "  cpu      8.3  target 70  wants 1",
        "  memory  36.6  target 70  wants 2   <- decides",
        "Not scaling in: memory needs 2 nodes (2 x 36.6 / 70 = 1.05, rounded up).",
        "It would allow 1 at 35.0 or below.",
    ]
    assert 'did you mean "pool"' in cli("explain", "-address", agent.url, "pol").stderr


def test_pauses_cooldowns_and_history_survive_a_restart(stage):
    stage.gauge("want", 2)
    stage.nomad.submit("web", 1, Scaling=follows("want", cooldown="1h"))
    agent = stage.agent("", "-data-dir", "data")
    agent.says("already_ordered", WEB)
    (action,) = [run for run in agent.api("history", policy=WEB) if run["decision"]["outcome"] == "scale_out"]
    assert "Scale-in of every policy is paused until resumed." in agent.cli("pause", "-all", "-direction", "in")
    stage.gauge("want", 3)
    agent.says("cooling down", WEB)
    until(lambda: b'"scale_out"' in (agent.home / "data/history.redb").read_bytes(), "write of the history")
    time.sleep(1)
    agent.restart()
    assert agent.says("cooling down", WEB)["reason_codes"][-1] == "paused"
    assert "scaling out from 1 to 2" in agent.cli("history", WEB)
    assert json.loads(agent.cli("explain", "-json", "-at", action["since"], WEB))["desired"] == 2

    ends = time.time() + 4
    agent.cli("pause", "-for", "4s", WEB)
    stage.nomad.submit("web", 2, Scaling=follows("want"))
    until(lambda: stage.nomad.count("web") == 3, "end of the pause")
    assert time.time() > ends
    assert agent.cli("resume", "-all") == "Nothing is paused.\n"


def test_a_damaged_store_does_not_stop_scaling(stage):
    (stage.home / "data").mkdir()
    for name in ("history.redb", "state.json"):
        (stage.home / "data" / name).write_bytes(os.urandom(50_000))
    stage.gauge("want", 2)
    stage.nomad.submit("web", 1, Scaling=follows("want"))
    agent = stage.agent("", "-data-dir", str(stage.home / "data"))
    until(lambda: "scaling out from 1 to 2" in cli("history", "-address", agent.url, WEB).stdout, "scale-out")
    assert agent.log.count("it is kept as") == 2


def test_trouble_reaches_the_webhook_and_readiness(stage):
    posts = []
    hook = stage.enter_context(
        closing(
            Site(lambda request, body: posts.append((request.headers["Authorization"], json.loads(body))) or (200, ""))
        )
    )
    stage.gauge("want", 2)
    stage.nomad.submit("web", 1, Scaling=follows("want"))
    agent = stage.agent(block("webhook", url=hook.url, auth_token="hook-token"))
    until(lambda: posts and agent.api("ready"), "first post")
    stage.to_prometheus.cut()

    def unready():
        try:
            agent.api("ready")
        except urllib.error.HTTPError as refused:
            return "every policy is failing" in refused.read().decode()

    until(unready, "failure of /v1/ready")
    stage.to_prometheus.mend()
    until(lambda: len(posts) == 3 and agent.api("ready"), "recovery")
    assert [(token, post["event"], post["policy"]) for token, post in posts] == [
        ("Bearer hook-token", event, WEB) for event in ("action", "failure", "recovery")
    ]


def parts_of(spec, schema):
    if "$ref" in schema:
        yield from parts_of(spec, spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    elif "allOf" in schema:
        for part in schema["allOf"]:
            yield from parts_of(spec, part)
    else:
        yield schema


def test_routes_match_the_openapi_file_and_new_ones_need_the_token(stage):
    stage.gauge("want", 1)
    stage.nomad.submit("web", 1, Scaling=follows("want"))
    agent = stage.agent(block("http", auth_token="page-token"))
    agent.token = "page-token"
    agent.says('"count": 1', WEB)
    spec = agent.api("openapi.json")
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            body = {"all": True} if "requestBody" in operation else None
            if path == "/v1/retire":
                body = {"node": "none"}
            if operation.get("security") == []:
                call(agent.url + path, body, method.upper())
                continue
            with pytest.raises(urllib.error.HTTPError, match="401"):
                call(agent.url + path, body, method.upper(), {"Authorization": "Bearer page-toke"})
            if path == "/v1/retire":
                with pytest.raises(urllib.error.HTTPError, match="404"):
                    agent.api("retire", body)
                continue
            reply = agent.api(
                path.removeprefix("/v1/"),
                body,
                method.upper(),
                **({"policy": WEB} if "parameters" in operation else {}),
            )
            if named := re.search(r"schemas/(\w+)", json.dumps(operation["responses"]["200"])):
                parts = list(parts_of(spec, spec["components"]["schemas"][named[1]]))
                keys = set(reply[0] if isinstance(reply, list) else reply)
                assert {key for part in parts for key in part.get("required", [])} <= keys, path
                assert keys <= {key for part in parts for key in part["properties"]}, path
    with pytest.raises(urllib.error.HTTPError, match="403"):
        call(
            f"{agent.url}/v1/pause",
            {"all": True},
            headers={"Authorization": "Bearer page-token", "Origin": "http://elsewhere.test"},
        )


def test_the_alert_rules_are_valid_and_use_metrics_that_exist(stage):
    rules = ROOT / "examples/alerts.yml"
    subprocess.run([tool("promtool"), "check", "rules", rules], check=True)
    stage.gauge("want", 1)
    stage.nomad.submit("web", 1, Scaling=follows("want("))
    agent = stage.agent("", "-telemetry-prometheus-metrics")
    agent.says("parse error", WEB)
    served = set(re.findall(r"^\w+", agent.api("metrics", format="prometheus"), re.MULTILINE))
    assert set(re.findall(r"tidewright_\w+", rules.read_text())) <= served


def test_the_page_is_live_and_shows_names_as_text(stage):
    name = "<img src=x onerror=alert(1)>"
    stage.pool(2)
    stage.occupy()
    stage.gauge("load", 70)
    stage.pool_policy(
        check("load", "target-value", {"target": 70}, name), name=name, target={"node_drain_deadline": "15m"}
    )
    agent = stage.agent(block("http", auth_token="page-token"))
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=tool("chromium"), args=quiet, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_context(http_credentials={"username": "", "password": "page-token"}).new_page()
        troubles, requests = [], []
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(agent.url)
        page.get_by_role("link", name=name).click()
        expect(page.locator("#why")).to_contain_text("within the 1% tolerance", timeout=15_000)
        stage.gauge("load", 30)
        expect(page.locator("#nodes")).to_contain_text("waiting for default/batch-", timeout=15_000)
        expect(page.locator("#charts .mark.in")).to_have_count(1, timeout=15_000)
        expect(page.locator("#nodes progress")).to_be_visible()
        shades = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            shades.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
        assert len(shades) == 2 and page.locator("img").count() == 0 and troubles == []
        assert all(url.startswith(agent.url) for url in requests)
        agent.kill()
        expect(page.locator("#live")).to_have_text("offline", timeout=15_000)

"""Prometheus behind TLS and redirects, and the stores that speak its API."""

import json
import re
import ssl
import subprocess
import time
import urllib.parse
from contextlib import closing

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from rig.aws import ENV
from rig.procs import LOOPBACK, Site, call, tool
from rig.relay import Relay
from rig.tidewright import block, check, plugin, scaling


def asking(stage, address, *checks, driver="prometheus", **keys):
    """An agent whose policy, `web`, reads a store at this address."""
    stage.nomad.submit("web", 2)
    target = block('target "nomad-target"', Job="web", Group="g")
    stage.write(scaling("web", *(checks or [check("vector(3)", source="store")]), target))
    return stage.agent(plugin("apm", "store", driver, address=address, **keys))


def store(stage, answer, headers=None):
    """`answer` gets the parameters of a query."""

    def respond(request, body):
        return answer(dict(urllib.parse.parse_qsl(body.decode() or request.path.partition("?")[2])))

    return stage.enter_context(closing(Site(respond, headers))).url


def one_point(**fields):
    data = {"resultType": "matrix", "result": [{"metric": {}, "values": [[time.time(), "3"]]}]}
    return 200, json.dumps({"status": "success", "data": data, **fields})


@pytest.mark.parametrize(
    ("demand", "partial"),
    [("partial_response", {"warnings": ["no luck"]}), ("deny_partial_response", {}), (None, {"isPartial": True})],
    ids=["thanos", "victoriametrics", "one that ignores the demand"],
)
def test_a_partial_answer_is_no_data(stage, demand, partial):
    refusal = 503, json.dumps({"status": "error", "errorType": "internal", "error": "a store is down"})
    agent = asking(stage, store(stage, lambda asked: refusal if demand in asked else one_point(**partial)))
    agent.says("no_data", "web")
    assert stage.nomad.count("web") == 2


def test_a_harmless_warning_is_a_note(stage):
    warning = "PromQL info: metric might not be a counter"
    agent = asking(stage, store(stage, lambda _: one_point(warnings=[warning])))
    agent.says('"starting": 3', "web")
    agent.says(warning, "web")


def test_a_long_window_is_fetched_in_parts_that_the_store_can_manage(stage):
    real, ranges = stage.shared.prometheus.url, []

    def answer(asked):
        start, end = float(asked["start"]), float(asked["end"])
        if end - start > 12 * 3600:
            return 503, json.dumps({"status": "error", "errorType": "timeout", "error": "query timed out"})
        ranges.append(end - start)
        return 200, json.dumps(call(f"{real}/api/v1/query_range?{urllib.parse.urlencode(asked)}"))

    week = check("vector(3)", source="store", query_window="168h", aggregate="min")
    asking(stage, store(stage, answer), week).says('"starting": 3', "web")
    assert sum(ranges) > 166 * 3600


def test_a_redirect_keeps_the_query(stage):
    moved = {"Location": f"{stage.shared.prometheus.url}/api/v1/query_range"}
    asking(stage, store(stage, lambda _: (302, ""), moved)).says('"starting": 3', "web")


def behind_self_signed(stage, url, name=f"IP:{LOOPBACK}", expired=False, is_mutual=False):
    """Returns the address, and the certificate. With `is_mutual`, a client must show the same one."""
    certificate, key = stage.home / "cert.pem", stage.home / "key.pem"
    made = ["-newkey", "rsa:2048", "-nodes", "-subj", "/CN=server", "-keyout", key, "-out", certificate]
    subprocess.run([tool("openssl"), "req", "-x509", *made, "-addext", f"subjectAltName={name}"], check=True)
    if expired:
        again = ["-in", certificate, "-signkey", key, "-days", "-1", "-out", certificate]
        subprocess.run([tool("openssl"), "x509", *again], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    if is_mutual:
        tls.verify_mode = ssl.CERT_REQUIRED
        tls.load_verify_locations(certificate)
    return stage.enter_context(closing(Relay([url], tls))).url, str(certificate)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [({}, '"starting": 3'), ({"name": "DNS:elsewhere"}, "not valid for name"), ({"expired": True}, "xpired")],
)
def test_a_servers_own_certificate_as_ca_cert_is_checked_for_name_and_dates(stage, flaw, words):
    address, certificate = behind_self_signed(stage, stage.shared.prometheus.url, **flaw)
    asking(stage, address, ca_cert=certificate).says(words, "web")


def test_nomads_own_certificate_as_ca_cert(stage):
    address, certificate = behind_self_signed(stage, stage.nomad.url)
    stage.nomad.submit("web", 2)
    target = block('target "nomad-target"', Job="web", Group="g")
    stage.write(scaling("web", check("", "fixed-value", {"value": 3}, name="three"), target))
    stage.agent(nomad={"address": address, "ca_cert": certificate}).says('"starting": 3', "web")


def test_a_client_certificate_is_presented(stage):
    address, certificate = behind_self_signed(stage, stage.shared.prometheus.url, is_mutual=True)
    agent = asking(stage, address, ca_cert=certificate)
    agent.says("no_data", "web")
    identity = {"client_cert": certificate, "client_key": str(stage.home / "key.pem")}
    agent.config.write_text(
        stage.config(plugin("apm", "store", "prometheus", address=address, ca_cert=certificate, **identity))
    )
    agent.api("agent/reload", method="POST")
    agent.says('"starting": 3', "web")


def test_a_token_is_read_from_its_file_for_each_query_and_is_never_shown(stage):
    def answer(request, _):
        sent = request.headers["Authorization"]
        return one_point() if sent == "Bearer new-token" else (401, f"{sent} has expired")

    token = stage.home / "token"
    token.write_text("old-token\n")
    agent = asking(stage, stage.enter_context(closing(Site(answer))).url, bearer_token_file=str(token))
    assert "old-token" not in json.dumps(agent.says("401", "web")) + agent.log
    token.write_text("\ufeffnew-token\r\n")
    agent.says('"starting": 3', "web")


def test_a_query_is_signed_as_botocore_signs_it(stage):
    def answer(request, body):
        sent = request.headers["Authorization"]
        names = re.search("SignedHeaders=([^,]+)", sent)[1].split(";")
        url = f"http://{request.headers['Host']}{request.path}"
        again = AWSRequest(request.command, url, {name: request.headers[name] for name in names}, body)
        again.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials(ENV["AWS_ACCESS_KEY_ID"], ENV["AWS_SECRET_ACCESS_KEY"]), "aps", "eu-west-1")
        signature = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
        return one_point() if sent.endswith(f"Signature={signature}") else (403, "the signature does not match")

    workspace = stage.enter_context(closing(Site(answer))).url + "/workspaces/ws-1"
    asking(stage, workspace, driver="aws-prometheus", aws_region="eu-west-1").says('"starting": 3', "web")

"""Runs the agent from the example job file."""

import json
import subprocess

from .aws import ENV, REGION
from .nomad import Json
from .procs import ROOT, call, tool, until
from .stage import Stage
from .tidewright import BINARY, block, plugin


def example_job(stage: Stage, policies: str, queue: str = "", **more: str) -> Json:
    """`more` sets the job's other variables."""
    config = plugin("apm", "prometheus", address=stage.to_prometheus.url) + block(
        'target "aws-asg"', driver="aws-asg", config={"aws_region": REGION, "aws_sqs_queue_url": queue}
    )
    variables = {"command": str(BINARY), "driver": "raw_exec", "config": config, "policies": policies, **more}
    command = [
        tool(stage.nomad.program),
        "job",
        "run",
        "-output",
        *(f"-var={name}={value}" for name, value in variables.items()),
    ]
    parsed = subprocess.run(
        [*command, ROOT / "examples/tidewright.nomad.hcl"],
        env={"NOMAD_ADDR": stage.nomad.url},
        capture_output=True,
        check=True,
    )
    job: Json = json.loads(parsed.stdout)["Job"]
    job["TaskGroups"][0]["Tasks"][0]["Env"] = ENV | stage.env
    return job


def start_copies(stage: Stage, job: Json) -> list[str]:
    """Returns the agents' URLs once they are healthy."""
    stage.nomad.api("jobs", {"Job": job})
    until(lambda: len(stage.nomad.api("service/tidewright") or []) == job["TaskGroups"][0]["Count"], "agent's service")
    urls = [f"http://{service['Address']}:{service['Port']}" for service in stage.nomad.api("service/tidewright")]
    until(lambda: all(call(f"{url}/v1/health") == "" for url in urls), "agent's health")
    return urls


def run_as_job(stage: Stage, policies: str, node: str, queue: str = "", **more: str) -> str:
    """One copy, on this node. Returns its URL."""
    job = example_job(stage, policies, queue, copies="1", **more)
    job["Constraints"] = [{"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": node}]
    return start_copies(stage, job)[0]

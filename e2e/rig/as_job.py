"""Runs the agent from the example job file."""

import json
import subprocess

from .aws import ENV, REGION
from .procs import ROOT, call, tool, until
from .stage import Stage
from .tidewright import BINARY, block, plugin


def run_as_job(stage: Stage, policies: str, node: str, queue: str = "", **more: str) -> str:
    """Returns the agent's URL once it is healthy. `more` sets the job's other variables."""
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
    job = json.loads(parsed.stdout)["Job"]
    job["Constraints"] = [{"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": node}]
    job["TaskGroups"][0]["Tasks"][0]["Env"] = ENV | stage.env
    stage.nomad.api("jobs", {"Job": job})
    (service,) = until(lambda: stage.nomad.api("service/tidewright"), "agent's service")
    url = f"http://{service['Address']}:{service['Port']}"
    until(lambda: call(f"{url}/v1/health") == "", "agent's health")
    return url

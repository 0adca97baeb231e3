"""Asks a metrics source through a real agent, and gives what each check then read."""

from typing import Any

from .procs import until
from .stage import Stage
from .tidewright import Agent, block, check, scaling

Check = dict[str, Any]


def with_source(
    stage: Stage, apm: str, queries: dict[str, str], env: dict[str, str] | None = None, **fields: Any
) -> Agent:
    """An agent with the block `apm`, labelled `source`. Its policy, `web`, is a dry run with a check for each query."""
    stage.nomad.submit("web", 2)
    checks = [check(query, name=name, source="source", **fields) for name, query in queries.items()]
    stage.write(scaling("web", *checks, block('target "nomad-target"', Job="web", Group="g", dry_run=True)))
    return stage.agent(apm, env=env)


def readings(agent: Agent) -> dict[str, float | str]:
    """By check: its value, or the reason that it has none."""
    checks: list[Check] = until(lambda: agent.api("explain", policy="web").get("checks"), "checks")
    return {it["name"]: it["why"] if it["vote"] == "no_data" else it["value"] for it in checks}

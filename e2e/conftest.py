import os
import subprocess

import pytest

from rig.procs import ROOT, tool
from rig.stage import Shared, Stage


@pytest.fixture(scope="session")
def shared():
    with Shared() as servers:
        yield servers


@pytest.fixture
def stage(shared):
    """No test may end with an instance terminated under running work. A failure shows the agents' logs."""
    with Stage(shared) as stage:
        yield stage
        for agent in stage.agents:
            print(f"--- {agent.url}\n{agent.log[-6000:]}")
        assert not hasattr(stage, "fleet") or stage.fleet.killed_busy == []
        assert not any("panicked at" in agent.log for agent in stage.agents)


@pytest.fixture(scope="session")
def go_programs(shared):
    """The Go examples, built."""
    subprocess.run(
        [tool("go"), "build", "-o", f"{shared.home}/go/", "./..."], cwd=ROOT / "examples/go", check=True, env=os.environ
    )
    return shared.home / "go"

"""The agent under test, and the text of its configs and policies."""

import json
import os
import subprocess
import urllib.parse
from pathlib import Path
from typing import Any

from .procs import LOOPBACK, ROOT, Process, call, children, free_port, until

BINARY = Path(os.environ.get("TIDEWRIGHT", ROOT / "target/debug/tidewright"))


def block(head: str, *inner: str, **keys: object) -> str:
    """In a key, `dry_run` stands for `dry-run`."""
    lines = [f"{'dry-run' if key == 'dry_run' else key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join([f"{head} {{", *lines, *inner, "}\n"])


def plugin(kind: str, label: str, driver: str = "", args: list[str] | None = None, **config: object) -> str:
    return block(f'{kind} "{label}"', driver=driver or label, args=args or [], config=config)


def check(
    query: str, strategy: str = "pass-through", keys: dict[str, object] | None = None, name: str = "", **fields: object
) -> str:
    source = (
        "nomad-apm" if query.startswith(("percentage-", "required_nodes", "blocked_", "avg_", "sum_")) else "prometheus"
    )
    return block(
        f"check {json.dumps(name or query)}",
        block(f'strategy "{strategy}"', **(keys or {})),
        **{"source": source, "query": query, **fields},
    )


def scaling(name: str, *parts: str, low: int = 1, high: int = 6, **keys: object) -> str:
    policy = block("policy", *parts, **{"evaluation_interval": "500ms", "cooldown": "1s", **keys})
    return block(f"scaling {json.dumps(name)}", policy, enabled=True, min=low, max=high)


def follows(query: str, low: int = 0, high: int = 9, **keys: object) -> dict[str, object]:
    """A task group's `Scaling`, for a count that equals a Prometheus query."""
    only_check = {"follow": [{"source": "prometheus", "query": query, "strategy": [{"pass-through": [{}]}]}]}
    return {
        "Enabled": True,
        "Min": low,
        "Max": high,
        "Policy": {"evaluation_interval": "500ms", "cooldown": "1s", "check": [only_check], **keys},
    }


def cli(*args: object, env: dict[str, str] | None = None, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    environment = {"PATH": os.environ["PATH"], **(env or {})}
    return subprocess.run(
        [BINARY, *map(str, args)], env=environment, cwd=cwd, capture_output=True, text=True, timeout=300, check=False
    )


class Agent(Process):
    def __init__(self, home: Path, config: str, flags: list[str], env: dict[str, str], binary: Path = BINARY) -> None:
        port = free_port()
        self.url, self.config, self.token = f"http://{LOOPBACK}:{port}", home / "agent.hcl", ""
        home.mkdir(parents=True)
        self.config.write_text(config)
        super().__init__(
            [str(binary), "agent", "-config", str(self.config), "-http-bind-port", str(port), *flags], home, env
        )

    def await_health(self) -> None:
        self.await_ready(lambda: call(f"{self.url}/v1/health") == "")

    def restart(self) -> None:
        self.kill()
        self.start()
        self.await_health()

    def api(self, path: str, body: object = None, method: str | None = None, **query: object) -> Any:
        return call(
            f"{self.url}/v1/{path}?{urllib.parse.urlencode(query)}",
            body,
            method,
            {"Authorization": f"Bearer {self.token}"},
        )

    def cli(self, *args: object) -> str:
        done = cli(*args, env={"TIDEWRIGHT_ADDR": self.url, "TIDEWRIGHT_TOKEN": self.token})
        assert done.returncode == 0, done.stderr
        return done.stdout

    def says(self, words: str, policy: str = "pool", seconds: float = 40) -> dict[str, Any]:
        """Waits until the policy's explanation holds these words, and returns it."""

        def explanation() -> dict[str, Any] | None:
            found: dict[str, Any] = self.api("explain", policy=policy)
            # The groups' counts are of now, and would pass for the decision's.
            searched = {key: value for key, value in found.items() if key != "groups"}
            return found if words in json.dumps(searched).replace('\\"', '"') else None

        return until(explanation, f"explanation with {words!r}", seconds, 0.2)

    def plugins(self) -> dict[str, int]:
        """Each plugin's process ID, by the name of its file."""
        commands = {pid: Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in children(self.child.pid)}
        return {
            Path(words["python" in Path(words[0]).name]).name.removeprefix("tidewright-"): pid
            for pid, words in commands.items()
            if words[0]
        }

"""A real InfluxDB 1, with authentication on."""

import base64
import urllib.parse
from pathlib import Path

from .procs import LOOPBACK, Process, call, free_port, tool

USER = "scaler"
PASSWORD = "influx-password"
SHARED_SECRET = "influx-shared-secret"
DATABASE = "metrics"
MOST_ROWS = 5


class InfluxDb:
    def __init__(self, home: Path) -> None:
        address = f"{LOOPBACK}:{free_port()}"
        self.url = f"http://{address}"
        self._login = {"Authorization": "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        home.mkdir(parents=True)
        (home / "influxdb.conf").write_text(f"""
            reporting-enabled = false
            bind-address = "{LOOPBACK}:{free_port()}"
            [meta]
            dir = "{home}/meta"
            [data]
            dir = "{home}/data"
            wal-dir = "{home}/wal"
            [monitor]
            store-enabled = false
            [http]
            bind-address = "{address}"
            auth-enabled = true
            shared-secret = "{SHARED_SECRET}"
            max-row-limit = {MOST_ROWS}
        """)
        self.process = Process([tool("influxd"), "-config", "influxdb.conf"], home)
        self.process.await_ready(lambda: call(f"{self.url}/ping") == "")
        self._run(f"CREATE USER {USER} WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
        self._run(f"CREATE DATABASE {DATABASE}")

    def _run(self, statement: str) -> None:
        call(f"{self.url}/query?{urllib.parse.urlencode({'q': statement})}", None, "POST", self._login)

    def write(self, *lines: str) -> None:
        """In the line protocol, with times in seconds."""
        call(f"{self.url}/write?db={DATABASE}&precision=s", "\n".join(lines).encode(), "POST", self._login)

    def close(self) -> None:
        self.process.kill()

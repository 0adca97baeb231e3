#!/usr/bin/env python3
"""An APM that misbehaves as its query says, for faults that no real plugin has. It listens on TCP."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
base, base_services = grpc.protos_and_services("v1/base.proto")
apm, apm_services = grpc.protos_and_services("v1/apm.proto")


class Unruly:
    secret = ""

    def PluginInfo(self, request: Any, context: Any) -> Any:
        return base.PluginInfoResponse(name="unruly", type=base.PLUGIN_TYPE_APM)

    def SetConfig(self, request: Any, context: Any) -> Any:
        self.secret = request.config.get("api_token", "")
        return base.SetConfigResponse()

    def Query(self, request: Any, context: Any) -> Any:
        if request.query == "hang":
            time.sleep(3600)
        elif request.query == "leak":
            print(f"[ERROR] my token is {self.secret}", file=sys.stderr, flush=True)
            context.abort(grpc.StatusCode.UNKNOWN, f"<b>{self.secret}</b>\nwas refused")
        elif request.query == "flood":
            for stream in (sys.stdout, sys.stderr):
                print("[WARN] noise\n" * 500_000 + "x" * 5_000_000, file=stream, flush=True)
        value = {"nan": float("nan"), "negative": -5}.get(request.query, 2)
        return apm.QueryResponse(timestamped_metric=[{"value": value}] * (1_700_000 if request.query == "huge" else 1))

    QueryMultiple = Query


if __name__ == "__main__":
    server, plugin = grpc.server(ThreadPoolExecutor(16)), Unruly()
    base_services.add_BasePluginServiceServicer_to_server(plugin, server)
    apm_services.add_APMPluginServiceServicer_to_server(plugin, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"1|1|tcp|127.0.0.1:{port}|grpc", flush=True)
    server.wait_for_termination()

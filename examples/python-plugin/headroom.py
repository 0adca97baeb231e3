#!/usr/bin/env python3
"""A strategy that keeps `spare` more than the metric. It needs grpcio, grpcio-tools, and Tidewright's proto/v1."""

import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

COOKIE = "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3"

# The protos are compiled at start-up. In a plugin of your own, keep a copy of v1/ beside the script.
sys.path.append(str(Path(__file__).resolve().parent / "../../proto"))
shared = grpc.protos("v1/shared.proto")
base, base_services = grpc.protos_and_services("v1/base.proto")
strategy, strategy_services = grpc.protos_and_services("v1/strategy.proto")


class Headroom:
    def PluginInfo(self, request: Any, context: Any) -> Any:
        return base.PluginInfoResponse(name="headroom", type=base.PLUGIN_TYPE_STRATEGY)

    def SetConfig(self, request: Any, context: Any) -> Any:
        return base.SetConfigResponse()

    def Run(self, request: Any, context: Any) -> Any:
        spare = request.check.strategy.config.get("spare", "1")
        if not spare.isdecimal() or not request.timestamped_metric:
            context.abort(grpc.StatusCode.UNKNOWN, "it needs a query, and a whole number as `spare`")
        busy = request.timestamped_metric[-1].value
        wanted = math.ceil(busy) + int(spare)
        if wanted == request.count:
            direction = shared.SCALING_DIRECTION_NONE
        else:
            direction = shared.SCALING_DIRECTION_UP if wanted > request.count else shared.SCALING_DIRECTION_DOWN
        action = shared.ScalingAction(count=wanted, direction=direction, reason=f"{busy:g} busy and {spare} spare")
        return strategy.RunResponse(action=action)


def main() -> None:
    if os.environ.get("NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE") != COOKIE:
        sys.exit("This is a plugin. Put it in plugin_dir and the agent will start it.")
    server = grpc.server(ThreadPoolExecutor(4))
    base_services.add_BasePluginServiceServicer_to_server(Headroom(), server)
    strategy_services.add_StrategyPluginServiceServicer_to_server(Headroom(), server)
    socket = Path(tempfile.mkdtemp(dir=os.environ.get("PLUGIN_UNIX_SOCKET_DIR"))) / "s"
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    print(f"1|1|unix|{socket}|grpc|", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()

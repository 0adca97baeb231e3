"""A real Chromium that asks nothing of the internet."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from .procs import tool

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        sandbox = os.geteuid() != 0
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET, chromium_sandbox=sandbox)

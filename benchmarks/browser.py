"""Chromium, for the tests and the screenshots. It asks no other host for anything."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (path := shutil.which("chromium")):
        raise SystemExit("There is no chromium on the PATH. On Debian it is `chromium`.")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=FLAGS) as it,
    ):
        yield it

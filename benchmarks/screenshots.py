"""Saves every page of the dashboard, in light and dark, on a laptop and a phone.

    python -m benchmarks.screenshots FOLDER [PAGE ...]

It shows a copy of the SQLite database in WARPSMITH_HOME, and runs no job. FOLDER/overview.png is
the README's picture. It exits with 1 if a page is wider than its screen or logs an error.
"""

import os
import socket
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path

import uvicorn
from playwright.sync_api import Browser

from benchmarks.browser import chromium
from benchmarks.pages import addresses
from warpsmith.home import home
from warpsmith.service.app import create_app
from warpsmith.storage.database import Database
from warpsmith.storage.tokens import add_token

SCREENS = {"laptop": (1280, 800), "phone": (390, 844)}
PICTURE_HEIGHTS, PICTURE_BYTES = (560, 1100), 200_000


@contextmanager
def copy_of_the_database() -> Iterator[Database]:
    if not (original := home() / "warpsmith.db").is_file():
        raise SystemExit(f"There is no {original}. Set WARPSMITH_HOME to a folder that has one.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, original.name)
        with closing(sqlite3.connect(original)) as old, closing(sqlite3.connect(copy)) as new:
            old.backup(new)
        os.environ["WARPSMITH_DATABASE_URL"] = f"sqlite:///{copy}"
        with closing(Database()) as database:
            yield database


@contextmanager
def served(database: Database) -> Iterator[str]:
    server = uvicorn.Server(uvicorn.Config(create_app(database, "127.0.0.1"), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def picture(browser: Browser, url: str, path: Path) -> None:
    """As sharp as its limit of bytes allows."""
    width, (least, most) = SCREENS["laptop"][0], PICTURE_HEIGHTS
    for scale in (2, 1.5, 1.25, 1):
        viewport = {"width": width, "height": least}
        with browser.new_page(viewport=viewport, device_scale_factor=scale) as page:
            page.goto(url)
            height = min(page.evaluate("document.documentElement.scrollHeight"), most)
            page.set_viewport_size({"width": width, "height": height})
            if len(page.screenshot(path=path)) < PICTURE_BYTES:
                return


def main(folder: Path, names: list[str]) -> list[str]:
    faults: list[str] = []
    with copy_of_the_database() as database, served(database) as url, chromium() as browser:
        pages = {name: to for name, to in addresses(database).items() if name in names or not names}
        page = browser.new_page(base_url=url)
        page.on("console", lambda m: m.type == "error" and faults.append(f"{page.url}: {m.text}"))
        page.on("pageerror", lambda error: faults.append(f"{page.url}: {error}"))
        page.goto("/sign-in")
        page.get_by_label("Token").fill(add_token(database, "screenshots", "write"))
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("/")
        for (screen, (width, height)), theme in product(SCREENS.items(), ("light", "dark")):
            page.set_viewport_size({"width": width, "height": height})
            page.emulate_media(color_scheme=theme)
            for name, address in pages.items():
                page.goto(address)
                path = folder / f"{name}-{screen}-{theme}.png"
                page.screenshot(path=path, full_page=True)
                if page.evaluate("document.documentElement.scrollWidth") > width:
                    faults.append(f"{path} is wider than its screen.")
        picture(browser, url, folder / "overview.png")
    return faults


if __name__ == "__main__":
    if not sys.argv[1:]:
        raise SystemExit(__doc__)
    raise SystemExit("\n".join(main(Path(sys.argv[1]), sys.argv[2:])) or 0)

"""Chooses how a sandbox is kept apart from the machine."""

import os
from pathlib import Path
from typing import Protocol

from warpsmith.errors import NoSandbox, UnknownName
from warpsmith.sandbox.bubblewrap import Bubblewrap
from warpsmith.sandbox.landlock import Landlock
from warpsmith.sandbox.policy import Launch, Policy


class Isolation(Protocol):
    name: str

    def obstacle(self) -> str | None:
        """Why this does not work on this machine, with the cure."""

    def launch(self, policy: Policy, folder: Path) -> Launch: ...


def choose_isolation() -> Isolation:
    """The one that WARPSMITH_SANDBOX names, or else the first that works."""
    choices: list[Isolation] = [Bubblewrap(), Landlock()]
    if named := os.environ.get("WARPSMITH_SANDBOX"):
        names = " or ".join(choice.name for choice in choices)
        choices = [choice for choice in choices if choice.name == named]
        if not choices:
            raise UnknownName(f"WARPSMITH_SANDBOX is {named!r}. Set it to {names}, or unset it.")
    obstacles = []
    for choice in choices:
        if (obstacle := choice.obstacle()) is None:
            return choice
        obstacles.append(obstacle)
    raise NoSandbox(" ".join(["Candidates are untrusted and no sandbox works here.", *obstacles]))

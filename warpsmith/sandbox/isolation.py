"""Chooses how a sandbox is kept apart from the machine."""

import os
from pathlib import Path
from typing import IO, Protocol

from warpsmith.errors import NoSandbox, UnknownName
from warpsmith.sandbox.bubblewrap import Bubblewrap
from warpsmith.sandbox.docker import Docker
from warpsmith.sandbox.landlock import Landlock
from warpsmith.sandbox.launch import Launch
from warpsmith.sandbox.policy import Policy
from warpsmith.sandbox.unconfined import Unconfined


class Isolation(Protocol):
    name: str

    def obstacle(self) -> str | None:
        """Why this does not work on this machine, with the cure."""

    def launch(self, policy: Policy, folder: Path, log: IO[bytes]) -> Launch:
        """Starts the parent. `folder` is empty and private, and `log` takes its output."""


def choose_isolation() -> Isolation:
    """The one that WARPSMITH_SANDBOX names, or else the first without a daemon that works."""
    choices: list[Isolation] = [Bubblewrap(), Landlock()]
    if named := os.environ.get("WARPSMITH_SANDBOX"):
        known = [*choices, Docker(), Unconfined()]
        choices = [choice for choice in known if choice.name == named]
        if not choices:
            names = ", ".join(choice.name for choice in known)
            raise UnknownName(f"WARPSMITH_SANDBOX is {named!r}. Set it to {names}, or unset it.")
    obstacles = []
    for choice in choices:
        if (obstacle := choice.obstacle()) is None:
            return choice
        obstacles.append(obstacle)
    failed = f"the {named} sandbox does not work" if named else "no sandbox works"
    container = "" if named == Docker.name else "WARPSMITH_SANDBOX=docker uses a container. "
    raise NoSandbox(
        f"Candidates are untrusted and {failed} here. {' '.join(obstacles)} {container}"
        "WARPSMITH_SANDBOX=none runs them without isolation, with all of your rights."
    )

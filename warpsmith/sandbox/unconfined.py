"""No isolation: a child has the limits and the clean environment, and all of its user's rights."""

from pathlib import Path
from typing import IO

from warpsmith.sandbox.launch import Launch, launch_subprocess
from warpsmith.sandbox.policy import Policy


class Unconfined:
    name = "none"

    def obstacle(self) -> str | None:
        return None

    def launch(self, policy: Policy, folder: Path, log: IO[bytes]) -> Launch:
        return launch_subprocess(policy, log, [str(folder)])

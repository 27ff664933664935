"""Puts an adapter behind a kernel's source, and recognizes a kernel that has one."""

import io
import re
import tokenize
from dataclasses import dataclass
from typing import NamedTuple

from warpsmith.agent.matching.epsilon import Swap, swapped, without_epsilons
from warpsmith.agent.matching.guards import Guard
from warpsmith.agent.matching.results import Result
from warpsmith.agent.matching.views import Arrangement
from warpsmith.agent.syntax import essence
from warpsmith.context.source import ContextSource
from warpsmith.template import render

HEADING = "# An adapter for a kernel of"
INNER = "kernel_run"  # what the kernel's own run() is called behind an adapter


class Returned(NamedTuple):
    results: list[Result]
    container: str
    """The target's: Tensor, tuple, list or NoneType."""
    unpacked: int
    """How many tensors the kernel returns in a tuple or a list, or 0 if it returns neither."""


@dataclass(frozen=True)
class Adapter:
    """How the kernels of the context `origin` serve a target."""

    origin: ContextSource
    parameters: tuple[str, ...]
    arguments: Arrangement
    guards: tuple[Guard, ...] = ()
    returned: Returned | None = None
    """None if the target returns just what the kernel does."""
    epsilon: Swap | None = None

    @property
    def wraps(self) -> bool:
        texts = tuple(view.text for view in self.arguments)
        return texts != self.parameters or any(self.guards) or self.returned is not None

    @property
    def description(self) -> str:
        return self.origin.name + (
            f", with {self.epsilon.new:g} as epsilon" if self.epsilon else ""
        )

    def around(self, source: str) -> str | None:
        """None if the kernel has no run(), or an epsilon that cannot be replaced."""
        kernel = swapped(source, self.epsilon) if self.epsilon else source
        if self.epsilon and kernel == source:
            return None
        if not self.wraps:
            return kernel
        taken = {*re.findall(r"\w+", kernel), *self.parameters}

        def unused(name: str) -> str:
            return unused(f"{name}_") if name in taken else name

        def local(name: str) -> str:
            return local(f"{name}_") if name in self.parameters else name

        inner = unused(INNER)
        if (renamed := _renamed(kernel, "run", inner)) == kernel:
            return None
        names = {"heading": HEADING, "inner": inner, "unused": unused, "local": local}
        adapter = render("agent/matching/adapter.py.jinja", adapter=self, **names)
        return f"{renamed.rstrip()}\n\n\n{adapter}"


def kernel_in(source: str) -> str:
    """The same for one kernel, whatever its adapters and its epsilon."""
    kernel, heading, _ = source.partition(f"\n{HEADING}")
    return essence(without_epsilons(re.sub(rf"\b{INNER}\b", "run", kernel) if heading else kernel))


def _renamed(source: str, old: str, new: str) -> str:
    """A kernel may call itself. Attributes and strings, and so its C++, stay as they are."""
    lines, before, places = io.StringIO(source).readlines(), "", []
    for token in tokenize.generate_tokens(iter(lines).__next__):
        if token.type == tokenize.NAME and token.string == old and before != ".":
            places.append(token.start)
        before = token.string
    for row, column in reversed(places):
        lines[row - 1] = lines[row - 1][:column] + new + lines[row - 1][column + len(old) :]
    return "".join(lines)

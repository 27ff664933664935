"""The two streams, and the wording of figures."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from warpsmith.kernels.candidate import Config

UNWRAPPED_COLUMNS = 200  # for a pipe or a log, which has no width of its own

Cell = str | Text


def _console(stderr: bool) -> Console:
    # Without markup, a user's or a model's brackets stay text.
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = UNWRAPPED_COLUMNS
    return console


out = _console(stderr=False)
err = _console(stderr=True)


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value, indent=2, allow_nan=False) + "\n")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], numbers: Sequence[str] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(
            heading, justify="right" if heading in numbers else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    out.print(table, soft_wrap=False)


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    if microseconds >= 1000:
        return f"{microseconds / 1000:.{2 if microseconds < 100_000 else 0}f} ms"
    return f"{microseconds:.{1 if microseconds < 100 else 0}f} µs"


def times(speedup: float | None) -> str:
    return "-" if speedup is None else f"{speedup:.2f}×"


def settings(config: Config | None) -> str:
    return printable(" ".join(f"{key}={value}" for key, value in (config or {}).items()))


def printable(text: str) -> str:
    """What a candidate or a model wrote must not steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

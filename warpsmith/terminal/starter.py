"""`warpsmith init`."""

import shlex
from pathlib import Path

from warpsmith.errors import BadInput
from warpsmith.template import render
from warpsmith.terminal.console import out, printable


def write_starter(path: Path) -> None:
    path = path if path.suffix == ".py" else Path(f"{path}.py")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(render("terminal/starter.py.jinja"))
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    out.print(printable(f"Wrote {path}. Put your op and its sizes into it."))
    out.print(printable(f"\nNext: {shlex.join(['warpsmith', 'optimize', str(path)])}"))

"""How a command ends when something goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import typer

from warpsmith.errors import BadInput, WarpsmithError

INTERRUPTED = 130


@contextmanager
def reported(as_json: bool, with_verdict: bool = False) -> Iterator[None]:
    """Turns an error into its message and exit status."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except WarpsmithError as error:
        if as_json:
            from warpsmith.terminal.console import print_json

            verdict = "invalid_task" if isinstance(error, BadInput) else "infra_error"
            fields = {"verdict": verdict, "reason": str(error), "speedup": None}
            print_json({"error": str(error), **(fields if with_verdict else {})})
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(error.exit_status) from None


def exit_with(error: BaseException | None) -> None:
    """For what cut a run short, once its results are printed."""
    with reported(as_json=False):
        if error:
            raise error


def require_extra(extra: str, *packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise BadInput(
            f"This needs the {missing[0]} package. Install warpsmith's extra: warpsmith[{extra}]."
        )

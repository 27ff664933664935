"""The commands. Each imports what it needs when it runs, so that --help loads no torch."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from warpsmith.errors import BadInput, WarpsmithError

INTERRUPTED = 130

app = typer.Typer(
    help="Finds, verifies and ships faster kernels for PyTorch ops.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Target = Annotated[
    str, typer.Argument(help="A built-in op, a context file or a KernelBench problem.")
]
Device = Annotated[
    Literal["cpu", "cuda"] | None, typer.Option(help="By default cuda, where there is a GPU.")
]
Timeout = Annotated[
    float, typer.Option(min=0.1, max=86400, help="Seconds that a candidate may build and run for.")
]
Dtype = Annotated[str | None, typer.Option(help="For a KernelBench problem: fp32, fp16 or bf16.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on standard output.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"warpsmith {version('warpsmith')}")
        raise typer.Exit


@app.callback()
def _prepare(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    # Read when torch loads. Without it the judge's idle threads would slow what it times.
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)


@contextmanager
def _reported(as_json: bool, with_verdict: bool = False) -> Iterator[None]:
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


@app.command()
def optimize(
    target: Target,
    device: Device = None,
    dtype: Dtype = None,
    model: Annotated[str | None, typer.Option(help="A chat model that writes kernels.")] = None,
    max_requests: Annotated[int, typer.Option(min=0, help="How often to ask the model.")] = 8,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    own: Annotated[
        Path | None, typer.Option("--from", help="Your own kernel: the one to start from and beat.")
    ] = None,
    timeout: Timeout = 120,
    as_json: Json = False,
) -> None:
    """Search for faster kernels, and release the winners."""
    with _reported(as_json):
        from warpsmith.agent.optimize import Options, optimize
        from warpsmith.kernels.catalog import read_candidate, read_target
        from warpsmith.storage.database import Database
        from warpsmith.terminal import results
        from warpsmith.terminal.console import print_json
        from warpsmith.terminal.progress import live_progress

        context = read_target(target, dtype)
        candidate = read_candidate(own) if own else None
        options = Options(device, timeout, candidate, model, max_requests, max_tokens)
        with closing(Database()) as database, live_progress() as progress:
            outcome = optimize(context, options, database, progress)
        run, error = outcome.run, outcome.error
        if as_json:
            print_json({**results.run_json(run), **({"error": str(error)} if error else {})})
        elif run.baselines:
            results.print_run(run)
            results.print_next_command(run, target, own)
    with _reported(as_json=False):
        if error:
            raise error
        if run.status == "interrupted":
            raise KeyboardInterrupt


@app.command()
def check(
    target: Target,
    candidate: Annotated[Path, typer.Argument(help="A Python file that defines run().")],
    device: Device = None,
    dtype: Dtype = None,
    timeout: Timeout = 120,
    as_json: Json = False,
) -> None:
    """Judge one kernel, and time it against PyTorch."""
    with _reported(as_json, with_verdict=True):
        from warpsmith.agent.check import check
        from warpsmith.kernels.catalog import read_candidate, read_target
        from warpsmith.storage.database import Database
        from warpsmith.terminal.progress import live_progress
        from warpsmith.terminal.results import print_checked

        context, kernel = read_target(target, dtype), read_candidate(candidate)
        with closing(Database()) as database, live_progress() as progress:
            checked = check(context, kernel, device, timeout, database, progress)
        print_checked(checked, as_json)
    sys.exit({"correct": 0, "infra_error": 3}.get(checked.evaluation.verdict, 1))


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where NAME.py goes.")],
    targets: Annotated[
        list[str] | None, typer.Argument(help="Names or context files. By default, all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write each release as a file that does not need warpsmith."""
    with _reported(as_json):
        from warpsmith.shipping.export import export
        from warpsmith.storage.database import Database
        from warpsmith.terminal.listings import list_exports

        with closing(Database()) as database:
            list_exports(export(database, folder, targets or ()), as_json)


@app.command()
def ops(as_json: Json = False) -> None:
    """List the built-in ops."""
    with _reported(as_json):
        from warpsmith.terminal.listings import list_ops

        list_ops(as_json)


@app.command()
def winners(as_json: Json = False) -> None:
    """List the winners of the current releases."""
    with _reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.queries import current_releases
        from warpsmith.terminal.listings import list_winners

        with closing(Database()) as database:
            list_winners(current_releases(database), as_json)


@app.command()
def runs(
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List the last runs."""
    with _reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.queries import recent_runs
        from warpsmith.terminal.listings import list_runs

        with closing(Database()) as database:
            list_runs(recent_runs(database, limit), as_json)


@app.command()
def show(
    run: Annotated[
        str | None,
        typer.Argument(help="A run's number, or a context's name. By default, the last."),
    ] = None,
    candidate: Annotated[str | None, typer.Argument(help="Print this one's source.")] = None,
    as_json: Json = False,
) -> None:
    """Show a run with every verdict, or the source of one candidate."""
    with _reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.queries import attempts_of, find_run, replies_of
        from warpsmith.terminal.listings import show_run, show_source

        with closing(Database()) as database:
            found = find_run(database, run)
            attempts = attempts_of(database, found.id)
            if candidate:
                show_source(found, attempts, candidate, as_json)
            else:
                show_run(found, attempts, replies_of(database, found.id), as_json)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the devices, compilers, sandbox, database and model."""
    with _reported(as_json):
        from warpsmith.terminal.console import print_json
        from warpsmith.terminal.doctor import examine_machine, print_findings

        findings = list(examine_machine())
        if as_json:
            print_json([finding.model_dump() for finding in findings])
        else:
            print_findings(findings)
    sys.exit(3 if any(finding.state == "broken" for finding in findings) else 0)

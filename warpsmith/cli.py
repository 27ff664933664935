"""The commands. Each imports what it needs when it runs, so that --help loads no torch."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from warpsmith.errors import BadInput
from warpsmith.terminal.approvals import approvals
from warpsmith.terminal.jobs import jobs
from warpsmith.terminal.load import load
from warpsmith.terminal.options import (
    BatchInvariant,
    BenchNumber,
    Device,
    Dtype,
    FallbackModel,
    Json,
    MinSpeedup,
    RandomWeights,
    Target,
    TimeLimit,
    Timeout,
    Workloads,
    given,
    with_plan_options,
)
from warpsmith.terminal.releases import releases, rollback
from warpsmith.terminal.reporting import exit_with, reported, require_extra
from warpsmith.terminal.schedules import schedules
from warpsmith.terminal.serve import serve
from warpsmith.terminal.serve_ops import serve_ops
from warpsmith.terminal.service import service
from warpsmith.terminal.tokens import tokens
from warpsmith.terminal.upkeep import backup, prune

app = typer.Typer(
    help="Finds, verifies and ships faster kernels for PyTorch ops.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


@app.command()
@with_plan_options
def optimize(
    target: Annotated[
        str, typer.Argument(help="An op, a file that defines one, a model or a capture's folder.")
    ],
    device: Device = None,
    dtype: Dtype = None,
    workloads: Workloads = None,
    batch_invariant: BatchInvariant = None,
    own: Annotated[
        Path | None, typer.Option("--from", help="Your own kernel: the one to start from and beat.")
    ] = None,
    for_serving: Annotated[
        bool, typer.Option("--for-serving", help="The ops of the model's endpoint, at its traffic.")
    ] = False,
    timeout: Timeout = 120,
    time_limit: TimeLimit = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search for faster kernels, and release the winners."""
    with reported(as_json):
        from warpsmith.agent.optimize import Optimizer
        from warpsmith.agent.target import captured, is_whole_model
        from warpsmith.context.variant import Variant
        from warpsmith.kernels.catalog import read_candidate, read_target
        from warpsmith.storage.database import Database
        from warpsmith.storage.plan import Plan
        from warpsmith.terminal.outcome import print_outcome
        from warpsmith.terminal.progress import live_progress

        context = None
        if not (for_serving or is_whole_model(target)):
            context = read_target(target, Variant.parse(dtype, workloads, batch_invariant))
        elif workloads or batch_invariant or own:
            raise BadInput(
                "--workload, --batch-invariant and --from are for one op. Give them with one of "
                "the files that `warpsmith capture` writes."
            )
        plan = Plan(own=read_candidate(own, context) if own else None, **given(options))
        with closing(Database()) as database:
            with live_progress() as progress:
                optimizer = Optimizer(database, progress, time_limit)
                if context:
                    outcome = optimizer.optimize([context], device, timeout, plan)
                elif for_serving:
                    require_extra("models", "transformers")
                    from warpsmith.serving.settings import Settings
                    from warpsmith.serving.targets import as_last_served, endpoint_contexts

                    asked = Settings(model=target, device=device, dtype=dtype)
                    contexts = endpoint_contexts(database, as_last_served(database, asked))
                    outcome = optimizer.optimize(contexts, device, timeout, plan)
                else:
                    plan.check()
                    model = captured(target, dtype, device, progress)
                    outcome = optimizer.model(model, device, timeout, plan)
            print_outcome(database, outcome.runs, outcome, as_json)
    exit_with(outcome.error)


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("my_op.py"),
) -> None:
    """Write a short context file to edit."""
    with reported(as_json=False):
        from warpsmith.terminal.starter import write_starter

        write_starter(file)


@app.command()
def capture(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face name or folder, or a file with your own module.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a folder named after the model.")
    ] = None,
    device: Device = None,
    dtype: Dtype = None,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, help="Sequences or images at once. May be repeated.")
    ] = None,
    prompt_tokens: Annotated[
        list[int] | None, typer.Option(min=1, help="May be repeated. Default: 512.")
    ] = None,
    output_tokens: Annotated[int | None, typer.Option(min=1, help="Default: 128.")] = None,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Real prompts, one on each line.")
    ] = None,
    random_weights: RandomWeights = False,
    as_json: Json = False,
) -> None:
    """Find where a model's time goes, and write a context file for each part."""
    with reported(as_json):
        from warpsmith.terminal.capture import print_capture
        from warpsmith.terminal.progress import live_progress
        from warpsmith.tracing.model.capture import capture_model, prefix_of
        from warpsmith.tracing.model.traffic import Subject, Traffic

        traffic = Traffic((*(batch or ()),), (*(prompt_tokens or ()),), output_tokens, prompts)
        subject = Subject(model, dtype, random_weights, traffic)
        folder = out or Path(f"{prefix_of(subject)}_contexts")
        with live_progress() as progress:
            captured = capture_model(subject, device, folder, progress.doing)
        print_capture(captured, folder, as_json)


@app.command()
@with_plan_options
def bench(
    folder: Annotated[Path, typer.Argument(help="Holds contexts, problems or definitions.")],
    match: Annotated[str, typer.Option(help="Only the files whose names fit this glob.")] = "*.py",
    device: Device = None,
    dtype: Dtype = None,
    timeout: Timeout = 120,
    time_limit: TimeLimit = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Optimize every problem in a folder, and report on them as a set."""
    with reported(as_json):
        from warpsmith.agent.bench import read_folder
        from warpsmith.agent.optimize import Optimizer
        from warpsmith.context.variant import Variant
        from warpsmith.storage.database import Database
        from warpsmith.storage.plan import Plan
        from warpsmith.terminal.outcome import print_outcome
        from warpsmith.terminal.progress import live_progress

        problems, plan = read_folder(folder, match, Variant.parse(dtype)), Plan(**given(options))
        with closing(Database()) as database:
            with live_progress() as progress:
                optimizer = Optimizer(database, progress, time_limit)
                outcome = optimizer.bench(folder, *problems, device, timeout, plan)
            print_outcome(database, outcome.runs, outcome, as_json)
    exit_with(outcome.error)


@app.command()
@with_plan_options
def resume(
    runs: Annotated[
        list[str] | None,
        typer.Argument(help="Numbers or names. By default, the last unfinished run or bench."),
    ] = None,
    bench: BenchNumber = None,
    results: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A batch's output. May be repeated.")
    ] = None,
    time_limit: TimeLimit = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Go on with a run or a bench: after a kill, with a batch's results, or with more budget."""
    with reported(as_json):
        from warpsmith.agent.optimize import Optimizer
        from warpsmith.agent.resume import chosen_runs, to_go_on, whole_model
        from warpsmith.storage.database import Database
        from warpsmith.terminal.outcome import print_outcome
        from warpsmith.terminal.progress import live_progress

        with closing(Database()) as database:
            with live_progress() as progress:
                chosen = chosen_runs(database, runs or (), bench, results or (), progress.note)
                optimizer = Optimizer(database, progress, time_limit)
                if model := whole_model(database, chosen):
                    outcome = optimizer.resume_model(model, given(options))
                else:
                    outcome = optimizer.resume(to_go_on(chosen, given(options), progress.note))
            print_outcome(database, chosen, outcome, as_json)
    exit_with(outcome.error)


@app.command()
def answer(
    requests: Annotated[Path, typer.Argument(help="The file that --batch wrote.")],
    results: Annotated[Path, typer.Argument(help="The file to write, for `resume --results`.")],
    fallback_model: FallbackModel = None,
    parallel: Annotated[int, typer.Option(min=1, max=256, help="Requests at a time.")] = 8,
) -> None:
    """Answer a batch's requests through the chat API, on any machine that reaches it."""
    with reported(as_json=False):
        from warpsmith.agent.provider.answering import answer
        from warpsmith.terminal.console import counted, out
        from warpsmith.terminal.progress import live_progress

        with live_progress() as progress:
            count = answer(requests, results, fallback_model, parallel, progress.note)
        out.print(f"Added {counted(count, 'result')} to {results}.")


@app.command()
def brief(
    target: Target,
    device: Device = None,
    dtype: Dtype = None,
    workloads: Workloads = None,
    batch_invariant: BatchInvariant = None,
    as_json: Json = False,
) -> None:
    """Measure the baseline, and print what a model would be told."""
    with reported(as_json):
        from warpsmith.agent.desk import brief_for
        from warpsmith.context.variant import Variant
        from warpsmith.kernels.catalog import read_target
        from warpsmith.terminal.console import print_json, printable
        from warpsmith.terminal.progress import live_progress

        context = read_target(target, Variant.parse(dtype, workloads, batch_invariant))
        with live_progress() as progress:
            text = brief_for(context, device, progress)
        if as_json:
            print_json({"name": context.name, "brief": text})
        else:
            typer.echo(printable(text), nl=False)


@app.command()
def mcp(
    targets: Annotated[
        list[str] | None, typer.Argument(help="The only targets to serve. By default, any.")
    ] = None,
    device: Device = None,
    dtype: Dtype = None,
    timeout: Timeout = 120,
) -> None:
    """Let your own coding agent get briefs and submit kernels, over MCP on stdio."""
    with reported(as_json=False):
        require_extra("mcp", "mcp")
        from warpsmith.agent.mcp_server import Tools
        from warpsmith.context.variant import Variant

        Tools(targets or (), device, Variant.parse(dtype), timeout).serve()


@app.command()
def check(
    target: Target,
    candidate: Annotated[Path, typer.Argument(help="A Python file that defines run().")],
    device: Device = None,
    dtype: Dtype = None,
    workloads: Workloads = None,
    batch_invariant: BatchInvariant = None,
    timeout: Timeout = 120,
    min_speedup: MinSpeedup = None,
    as_json: Json = False,
) -> None:
    """Judge one kernel, and time it against PyTorch."""
    with reported(as_json, with_verdict=True):
        from warpsmith.agent.check import check, guard
        from warpsmith.context.variant import Variant
        from warpsmith.kernels.catalog import read_candidate, read_target
        from warpsmith.storage.database import Database
        from warpsmith.terminal.progress import live_progress
        from warpsmith.terminal.results import print_checked

        context = read_target(target, Variant.parse(dtype, workloads, batch_invariant))
        kernel = read_candidate(candidate, context)
        with closing(Database()) as database, live_progress() as progress:
            checked = check(context, kernel, device, timeout, database, progress)
        guarded = None if min_speedup is None else guard(checked, kernel, min_speedup)
        print_checked(checked, as_json, guarded)
    status = {"correct": 0, "infra_error": 3}.get(checked.evaluation.verdict, 1)
    sys.exit(status or (1 if guarded and not guarded.passed else 0))


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where NAME.py goes.")],
    targets: Annotated[
        list[str] | None, typer.Argument(help="Names or context files. By default, all.")
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Add a pytest file.")] = False,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Add a benchmark script.")] = False,
    report: Annotated[
        bool, typer.Option("--report", help="Add a Markdown report for a pull request.")
    ] = False,
    model_new: Annotated[
        bool, typer.Option("--model-new", help="Add the ModelNew of a KernelBench problem.")
    ] = False,
    solution: Annotated[
        bool, typer.Option("--solution", help="Add the Solution JSON of a definition.")
    ] = False,
    package: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make DIR an installable package of torch.library ops."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write each release as a file that does not need warpsmith."""
    with reported(as_json):
        from warpsmith.shipping.files import Kind, export
        from warpsmith.storage.database import Database
        from warpsmith.storage.releases import all_withdrawn
        from warpsmith.terminal.listings import list_exports

        asked: dict[Kind, bool] = {
            "test": test,
            "benchmark": benchmark,
            "report": report,
            "model-new": model_new,
            "solution": solution,
        }
        extras = [kind for kind, is_asked in asked.items() if is_asked]
        with closing(Database()) as database:
            files = export(database, folder, targets or (), extras, package)
            list_exports(files, all_withdrawn(database), as_json)


app.command()(serve)
app.command()(serve_ops)
app.command()(load)
app.command()(service)
for commands in (jobs, schedules, approvals, tokens):
    app.add_typer(commands)
app.command()(backup)
app.command()(prune)


@app.command()
def ops(as_json: Json = False) -> None:
    """List the built-in ops."""
    with reported(as_json):
        from warpsmith.terminal.listings import list_ops

        list_ops(as_json)


@app.command()
def winners(as_json: Json = False) -> None:
    """List the winners of the current releases."""
    with reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.queries import current_releases
        from warpsmith.storage.releases import all_withdrawn
        from warpsmith.terminal.listings import list_winners

        with closing(Database()) as database:
            list_winners(current_releases(database), all_withdrawn(database), as_json)


app.command()(releases)
app.command()(rollback)


@app.command()
def runs(
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List the last runs."""
    with reported(as_json):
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
    bench: BenchNumber = None,
    as_json: Json = False,
) -> None:
    """Show a run with every verdict, the source of one candidate, or a bench's report."""
    with reported(as_json):
        from warpsmith.storage.database import Database
        from warpsmith.storage.mail import exchanges_of
        from warpsmith.storage.queries import attempts_of, find_run
        from warpsmith.terminal.bench import show_bench
        from warpsmith.terminal.listings import show_run, show_source

        with closing(Database()) as database:
            if bench:
                return show_bench(database, bench, as_json)
            found = find_run(database, run)
            attempts = attempts_of(database, found.id)
            if candidate:
                show_source(found, attempts, candidate, as_json)
            else:
                show_run(found, attempts, exchanges_of(database, found.id), as_json)


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the devices, compilers, sandbox, database and model."""
    with reported(as_json):
        from warpsmith.terminal.console import print_json
        from warpsmith.terminal.doctor import examine_machine, print_findings

        findings = list(examine_machine())
        if as_json:
            print_json([finding.model_dump() for finding in findings])
        else:
            print_findings(findings)
    sys.exit(3 if any(finding.state == "broken" for finding in findings) else 0)

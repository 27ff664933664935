"""What the commands that speak to a service share. Nothing at the top may be slow to import."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from warpsmith.errors import WarpsmithError
from warpsmith.terminal.options import (
    LARGEST_NUMBER,
    BatchInvariant,
    Command,
    Dtype,
    Timeout,
    Workloads,
    given,
    with_plan_options,
)
from warpsmith.terminal.reporting import reported

if TYPE_CHECKING:
    from warpsmith.service.api.replies import Measured, Reply
    from warpsmith.service.client import Client

Number = Annotated[int, Argument(min=1, max=LARGEST_NUMBER, show_default=False)]
Limit = Annotated[int, Option(min=1, max=500, help="How many to list.")]
JobTarget = Annotated[
    str, Argument(help="An op, a file that defines one, a model or a capture's folder.")
]


def group(name: str, purpose: str) -> Typer:
    return Typer(name=name, help=purpose, no_args_is_help=True, rich_markup_mode=None)


@with_plan_options
def _work_options(
    device: Annotated[
        str | None,
        Option(metavar="KIND", help="cpu, cuda, or words of a GPU's name, such as H100."),
    ] = None,
    dtype: Dtype = None,
    workloads: Workloads = None,
    batch_invariant: BatchInvariant = None,
    own: Annotated[
        Path | None, Option("--from", help="Your own kernel: the one to start from and beat.")
    ] = None,
    for_serving: Annotated[
        bool, Option("--for-serving", help="The ops of the model's endpoint, at its traffic.")
    ] = False,
    timeout: Timeout = 120,
    no_approval: Annotated[
        bool, Option("--no-approval", help="Release a model's code without a person's word.")
    ] = False,
    priority: Annotated[int, Option(min=-1000, max=1000, help="The highest goes first.")] = 0,
    webhook: Annotated[
        str | None, Option(metavar="URL", help="Is told of a release, an approval or a failure.")
    ] = None,
    **options: Any,
) -> None:
    """Only its signature is used."""


def with_work_options(command: Command) -> Command:
    """Declares the options that the command takes as `**options`, for `submission_of`."""
    *named, _ = inspect.signature(command).parameters.values()
    added = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for each in inspect.signature(_work_options).parameters.values()
        if each.name != "batch"  # its file would lie on the service's machine
    ]
    vars(command)["__signature__"] = inspect.Signature([*named, *added])
    command.__annotations__ |= {each.name: each.annotation for each in added}
    return command


def submission_of(target: str, options: Mapping[str, Any]) -> dict[str, object]:
    """The service checks it, since it may know ops and limits that this warpsmith does not."""
    from warpsmith.service.packing import pack

    fields = given(options)
    fields["needs_approval"] = not fields.pop("no_approval")
    return fields | dict(pack(target, fields.get("own")))


@contextmanager
def connected(as_json: bool) -> Iterator["Client"]:
    """Errors quote what users and models wrote, so they too are made printable."""
    with reported(as_json):
        from warpsmith.service.client import Client
        from warpsmith.terminal.console import printable

        try:
            with closing(Client()) as client:
                yield client
        except WarpsmithError as error:
            raise type(error)(printable(str(error))) from None


def print_reply(reply: "Reply | Sequence[Reply]") -> None:
    from warpsmith.terminal.console import print_json

    if isinstance(reply, Sequence):
        print_json([each.model_dump(mode="json") for each in reply])
    else:
        print_json(reply.model_dump(mode="json"))


def say(text: str, aside: bool = False) -> None:
    """Further lines are indented, so that a candidate's output cannot pass for ours."""
    from warpsmith.terminal.console import err, out, printable

    (err if aside else out).print(printable(text).replace("\n", "\n    "))


def print_rows(
    headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()
) -> None:
    from warpsmith.terminal.console import print_table, printable

    def cell(value: object) -> str:
        text = moment(value) if isinstance(value, datetime) else str(value)
        return "-" if value is None else printable(" ".join(text.split()))

    print_table(headings, (list(map(cell, row)) for row in rows), numbers)


def print_workloads(workloads: "Sequence[Measured]") -> None:
    from warpsmith.context.context import label
    from warpsmith.terminal.console import duration, times

    rows = [
        (
            label(each.sizes),
            each.kernel,
            *map(duration, (each.floor_us, each.baseline_us, each.time_us)),
            times(each.speedup),
        )
        for each in workloads
    ]
    numbers = ["Floor", "Baseline", "Time", "Speedup"]
    print_rows(["Workload", "Winner", *numbers], rows, numbers)


def moment(time: datetime) -> str:
    """On this machine's clock."""
    return time.astimezone().strftime("%Y-%m-%d %H:%M %Z")

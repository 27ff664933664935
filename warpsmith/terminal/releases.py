"""`warpsmith releases` and `warpsmith rollback`. Nothing at the top may import torch."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from warpsmith.terminal.options import LARGEST_NUMBER, Json
from warpsmith.terminal.reporting import reported

if TYPE_CHECKING:
    from warpsmith.storage.releases import Standing
    from warpsmith.storage.rollback import Rollback


def releases(
    name: Annotated[str | None, Argument(help="A context's name. By default, all.")] = None,
    as_json: Json = False,
) -> None:
    """List the releases, and what the gates of endpoints decided on them."""
    with reported(as_json):
        from warpsmith.context.text import shown
        from warpsmith.storage.database import Database
        from warpsmith.storage.releases import standings
        from warpsmith.terminal.console import print_json

        with closing(Database()) as database:
            found = standings(database, name and shown(name))
        if as_json:
            print_json(list(map(_standing_json, found)))
        else:
            _print_standings(found)


def rollback(
    name: Annotated[str, Argument(help="A context's name.")],
    to: Annotated[
        int | None,
        Option(
            min=0,
            max=LARGEST_NUMBER,
            metavar="NUMBER",
            help="The release that is to stand, even a withdrawn one; 0 for none.",
        ),
    ] = None,
    device: Annotated[
        str | None, Option(metavar="KIND", help="Needed if it has releases on several.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Withdraw the current release, so that the one before it stands."""
    with reported(as_json):
        from warpsmith.context.text import shown
        from warpsmith.storage.database import Database
        from warpsmith.storage.rollback import roll_back
        from warpsmith.terminal.console import print_json

        with closing(Database()) as database:
            done = roll_back(database, shown(name), to, device)
        if as_json:
            print_json(
                {
                    "name": done.name,
                    "device": done.device_kind,
                    "release": done.current and done.current.number,
                    "withdrawn": done.withdrawn,
                    "restored": done.is_restored,
                    "warnings": done.warnings,
                }
            )
        else:
            _print_rollback(done, names_device=device is not None)


def _standing_json(standing: "Standing") -> dict[str, object]:
    from warpsmith.storage.records import Winner
    from warpsmith.terminal.results import kernel_json

    release = standing.release
    return {
        "name": release.context.name,
        "device": release.device.kind,
        "release": release.number,
        "state": standing.state,
        "run": release.run,
        "created": release.created.isoformat(),
        "withdrawn": release.withdrawn and release.withdrawn.isoformat(),
        "workloads": [
            {
                "sizes": dict(route.workload.sizes),
                "runs": route.runs,
                "kernel": route.entry
                and route.lead
                and kernel_json(Winner(entry=route.entry, lead=route.lead)),
            }
            for route in release.routes
        ],
        "gates": [each.model_dump(mode="json") for each in standing.decisions],
    }


def _print_standings(found: "Sequence[Standing]") -> None:
    from warpsmith.context.context import label
    from warpsmith.terminal.console import out, print_table, printable, settings, times
    from warpsmith.terminal.listings import FIRST_STEP

    if not found:
        out.print(f"There are no releases yet. {FIRST_STEP}")
        return
    rows, decisions = [], []
    for standing in found:
        release = standing.release
        first = [release.context.name, release.device.kind, str(release.number), standing.state]
        for route in release.routes:
            entry = route.entry
            runs = f"{entry.candidate.name} {settings(entry.config)}" if entry else route.runs
            speedup = times(route.lead.speedup if route.lead else None)
            rows.append([*first, label(route.workload.sizes), runs.strip(), speedup])
            first = [""] * len(first)
        decisions += [
            [
                release.context.name,
                str(release.number),
                printable(f"{each.endpoint} on {each.device_kind}"),
                each.created.astimezone().strftime("%Y-%m-%d %H:%M") if each.created else "",
                each.outcome,
                printable(each.reason),
            ]
            for each in standing.decisions
        ]
    headings = ["Name", "Device", "Release", "State", "Workload", "Runs", "Speedup"]
    print_table(headings, rows, ["Release", "Speedup"])
    if decisions:
        out.print("\nWhat the gates of endpoints decided\n", style="bold")
        print_table(["Name", "Release", "Endpoint", "When", "Outcome", "Reason"], decisions)


def _print_rollback(done: "Rollback", names_device: bool) -> None:
    from warpsmith.terminal.console import out, printable

    stands = f"release {done.current.number} stands" if done.current else "no release stands"
    if not (done.withdrawn or done.is_restored):
        out.print(f"Nothing changed: for {done.name} on {done.device_kind}, {stands} already.")
        return
    if done.withdrawn:
        numbers = ", ".join(map(str, done.withdrawn))
        out.print(f"Withdrew release{'s' * (len(done.withdrawn) > 1)} {numbers}.")
    ending = " again" if done.is_restored else "" if done.current else ", so PyTorch runs"
    out.print(f"For {done.name} on {done.device_kind}, {stands}{ending}.")
    for warning in done.warnings:
        out.print(printable(warning), style="yellow")
    out.print("Running endpoints follow, unless they are pinned. Export again to update a file.")
    if done.withdrawn:
        words = ["warpsmith", "rollback", done.name, "--to", str(done.withdrawn[-1])]
        words += ["--device", done.device_kind] * names_device
        out.print(f"No search brings a withdrawn winner back. To restore it: {shlex.join(words)}")

"""Where a model's time goes."""

import shlex
from pathlib import Path

from warpsmith.context.capture import Capture
from warpsmith.terminal.console import counted, duration, out, print_json, print_table, printable

LEAST_SHOWN = 0.005  # a smaller share would print as 0%


def print_capture(capture: Capture, folder: Path, as_json: bool) -> None:
    if as_json:
        return print_json(_capture_json(capture, folder))
    phases = list(capture.totals)
    headings = [phase.capitalize() for phase in phases]
    out.print(f"\n{printable(capture.model)} on {capture.device_kind}\n", style="bold")
    rows = [
        [
            part.name,
            printable("\n".join(part.modules)),
            str(len(part.occurrences)),
            *(_share(capture.share_of(part, phase)) for phase in phases),
        ]
        for part in capture.parts
    ]
    rows.append(["Covered", "", "", *(_share(capture.coverage(phase)) for phase in phases)])
    rows.append(["Eager time", "", "", *map(duration, capture.totals.values())])
    print_table(["Context", "Modules", "Workloads", *headings], rows, ["Workloads", *headings])
    out.print()
    for reason, times in capture.left_out.items():
        shares = {phase: time / capture.totals[phase] for phase, time in times.items()}
        if large := [f"{x:.0%} of {phase}" for phase, x in shares.items() if x >= LEAST_SHOWN]:
            out.print(printable(f"Left out, {' and '.join(large)}: {reason.rstrip('.')}."))
    out.print(f"Wrote {counted(len(capture.parts), 'context')} to {printable(str(folder))}.")
    out.print(f"\nNext: {shlex.join(['warpsmith', 'optimize', str(folder)])}")


def _share(share: float) -> str:
    return f"{share:.1%}" if share else "-"


def _capture_json(capture: Capture, folder: Path) -> dict[str, object]:
    return {
        "name": capture.model,
        "folder": str(folder),
        "device": capture.device_kind,
        "time_us": capture.totals,
        "coverage": {phase: capture.coverage(phase) for phase in capture.totals},
        "left_out_us": capture.left_out,
        "contexts": [
            {
                "name": part.name,
                "file": str(folder / f"{part.name}.py"),
                "modules": part.modules,
                "shares": {phase: capture.share_of(part, phase) for phase in capture.totals},
            }
            for part in capture.parts
        ],
    }

"""Writes releases as a Solution of FlashInfer Trace or SOL-ExecBench."""

import json
from collections.abc import Sequence

from warpsmith.errors import CannotExport
from warpsmith.shipping.export import render_export
from warpsmith.storage.records import Release
from warpsmith.template import render


def render_solution(releases: Sequence[Release]) -> str:
    """The JSON for the releases of one name. Its one source is their exported file."""
    context = releases[-1].context
    if (definition := context.definition) is None:
        raise CannotExport(
            f"{context.name} did not come from a FlashInfer Trace or SOL-ExecBench definition, "
            "which a solution must name. Optimize the definition's JSON file, and export that."
        )
    current = [each for each in releases if each.context.fingerprint == context.fingerprint]
    kernels = [r.entry.candidate.source for each in current for r in each.routes if r.entry]
    has_triton = any("triton" in source for source in (context.reference, *kernels))
    devices = sorted({release.device.kind for release in current})
    spec: dict[str, object]
    if definition.format == "SOL-ExecBench":  # whose only other hardware is "B200"
        spec = {"languages": ["triton" if has_triton else "pytorch"], "target_hardware": ["LOCAL"]}
    else:
        spec = {"language": "triton" if has_triton else "python", "target_hardware": devices}
    spec |= {
        "entry_point": "main.py::solve",
        "dependencies": ["torch", "triton"] if has_triton else ["torch"],
        "destination_passing_style": False,
    }
    source = render(
        "shipping/solution.py.jinja", export=render_export(releases), definition=definition
    )
    solution = {
        "name": f"{context.name}_warpsmith",
        "definition": definition.name,
        "author": "warpsmith",
        "description": (
            f"Release {releases[-1].number}, for {' and '.join(devices)}. "
            "Calls for which no kernel was verified go to the reference."
        ),
        "spec": spec,
        "sources": [{"path": "main.py", "content": source}],
    }
    return json.dumps(solution, indent=2) + "\n"

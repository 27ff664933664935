"""Writes the harness of a definition, which gives the inputs that are not plain random ones."""

import base64
import zlib
from collections.abc import Mapping, Sequence

import torch

from warpsmith.context.definition import Definition
from warpsmith.context.flashinfer.distributions import structures_in
from warpsmith.context.flashinfer.recorded import Recorded
from warpsmith.context.flashinfer.rows import Row
from warpsmith.context.flashinfer.specification import Specification, names_in
from warpsmith.context.tensor import dtype_name
from warpsmith.template import render


def supply_source(
    specification: Specification,
    definition: Definition,
    rows: Sequence[Row],
    recorded: Sequence[Recorded],
    renamed: Mapping[str, str],
) -> str:
    """It defines `_make_inputs`, or is empty where the judge's own draws will do.

    `renamed` has the reference's variables that go by other names in the context file.
    """
    entry = specification.custom_inputs_entrypoint or ""
    tensors = {name for name, x in specification.inputs.items() if x.shape is not None}
    unknown = tensors | {x for x in definition.varying for row in rows if x not in row.scalars}
    constraints = [
        each.strip()
        for each in specification.constraints
        if (names := names_in(each)) - specification.constants.keys() and not names & unknown
    ]
    structures = structures_in(specification, definition.format, rows[0])
    has_custom = any(row.names("custom") for row in rows)
    if not (constraints or structures or has_custom or definition.varying or any(recorded)):
        return ""
    return render(
        "context/flashinfer/make_inputs.py.jinja",
        definition=definition,
        constraints=constraints,
        expressions={
            name: axis.expression.strip()
            for name, axis in specification.axes.items()
            if axis.expression
        },
        structures={
            name: (structure.expression, specification.axes_of(name))
            for name, structure in structures.items()
        },
        entry=entry,
        custom=renamed.get(entry, entry) if has_custom else None,
        has_recorded=any(recorded),
        rows=[
            {
                "sizes": row.sizes,
                "scalars": row.scalars,
                "custom": row.names("custom"),
            }
            for row in rows
        ],
        recorded=[{name: _packed(x) for name, x in each.items()} for each in recorded],
    )


def _packed(x: torch.Tensor) -> tuple[str, list[int], str]:
    """As text, since workers and later runs have the context and not the file."""
    data = x.reshape(-1).view(torch.uint8).numpy().tobytes()
    # In lines, because Python 3.11 takes quadratic time to cut a statement out of a long one.
    return dtype_name(x.dtype), list(x.shape), base64.encodebytes(zlib.compress(data)).decode()

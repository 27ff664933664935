"""Reads a definition with its workloads, and says which of them count."""

import ast
import sys
from pathlib import Path

from warpsmith.context.context import MAX_WORKLOADS
from warpsmith.context.definition import Format
from warpsmith.context.flashinfer.places import definition_file, workload_file
from warpsmith.context.flashinfer.rows import (
    Row,
    grouped,
    read_rows,
    rows_at,
    spread,
)
from warpsmith.context.flashinfer.specification import Specification, read_specification
from warpsmith.context.flashinfer.translation import Translation
from warpsmith.context.reference import reference_source
from warpsmith.context.source import ContextSource
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, BrokenContext, InvalidTask

USUAL_WORKLOADS = 8  # a search compiles the baseline for each, which can take over a minute
_DRAWS = {"multinomial", "rand", "rand_like", "exponential_", "uniform_", "bernoulli", "sample"}


def read_definition(target: Path, variant: Variant) -> ContextSource:
    """The target is a definition, or its workload file to take all of its workloads."""
    takes_all = target.suffix.lower() == ".jsonl"
    path = definition_file(target) if takes_all else target
    if takes_all and not (target.exists() and path.exists()):
        missing = f"its definition {path}" if target.exists() else "that file"
        raise BadInput(f"Cannot read {target}: {missing} does not exist. Check the path.")
    specification = read_specification(path)
    if variant.dtype:
        raise BadInput(f"{path} is a definition, which declares its dtypes. Leave out --dtype.")
    refuse_sampling(specification, path)
    workloads = target if takes_all else workload_file(path)
    listed = _listed(workloads, specification)
    asked = [rows_at(dict(sizes), listed, specification) for sizes in variant.workloads]
    rows = [row for each in asked for row in each] or listed
    if not (rows or specification.variables):
        rows = [Row(str(path), specification.constants)]
    if not rows:
        sizes = ",".join(f"{axis}=SIZE" for axis in specification.variables)
        raise BrokenContext(
            f"{path} has no workloads. Pass --workload {sizes}, or write {workloads}."
        )

    groups = grouped(rows, specification)
    chosen = spread(
        groups, len(groups) if asked else MAX_WORKLOADS if takes_all else USUAL_WORKLOADS
    )
    translation = Translation(path, workloads, specification, format_of(path, specification))
    context = translation.context(chosen, listed, variant.batch_invariant)
    if len(chosen) < len(groups):
        more = "" if takes_all else f", or name that file as the target for up to {MAX_WORKLOADS}"
        _tell(
            f"{workloads} has {len(groups)} workloads. {len(chosen)} of them, from the smallest to "
            f"the largest, stand for the rest. Choose others with --workload{more}."
        )
    if any(row.tolerance for row in listed) and not context.load().constraints.tolerance:
        _tell(f"{workloads} states tolerances. The judge calibrates its own in their place.")
    return context


def format_of(path: Path, specification: Specification) -> Format:
    is_extended = (
        specification.custom_inputs_entrypoint
        or any(axis.expression for axis in specification.axes.values())
        or not specification.op_type
    )
    return "SOL-ExecBench" if is_extended or path.name == "definition.json" else "FlashInfer Trace"


def refuse_sampling(specification: Specification, path: Path) -> None:
    """At once, since no workload would help. The judge finds other random references."""
    if specification.op_type != "sampling":
        return
    for node in ast.walk(ast.parse(reference_source(specification.reference, "run"))):
        if isinstance(node, ast.Attribute) and node.attr in _DRAWS:
            raise InvalidTask(
                f"{path}: the reference is random, as it calls {node.attr}(), and the judge does "
                "not compare distributions. Optimize the steps before the draw, as the built-in "
                "top_p does, or pass the random numbers as an input."
            )


def _listed(path: Path, specification: Specification) -> list[Row]:
    rows = read_rows(path, specification) if path.exists() else []
    if empty := [row for row in rows if not all(row.sizes[x] for x in specification.shown)]:
        _tell(f"{empty[0].place}: workloads with empty inputs are left out, {len(empty)} in all.")
    return [row for row in rows if row not in empty]


def _tell(note: str) -> None:
    print(note, file=sys.stderr)

"""Writes the context file for a definition and some of its workloads."""

import hashlib
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from warpsmith.context.context import Workload
from warpsmith.context.definition import Definition, Format, Number
from warpsmith.context.flashinfer import distributions
from warpsmith.context.flashinfer.json_file import composed
from warpsmith.context.flashinfer.recorded import Recorded, read_recorded
from warpsmith.context.flashinfer.rows import Row, Source
from warpsmith.context.flashinfer.signature import reference_order, signature_of
from warpsmith.context.flashinfer.specification import Specification, names_in
from warpsmith.context.flashinfer.supply import supply_source
from warpsmith.context.flashinfer.trial import try_reference
from warpsmith.context.module import load_module
from warpsmith.context.reference import reference_source
from warpsmith.context.renaming import vacated
from warpsmith.context.seeding import seeded_on
from warpsmith.context.source import ContextSource, context_from, normalized
from warpsmith.context.tensor import Integers, Tensor
from warpsmith.context.text import failing_line, summary
from warpsmith.context.variant import Variant
from warpsmith.errors import BrokenContext
from warpsmith.template import render

LEAST_STATED = 4  # epsilons of an output; a reference's own roundings could miss a lower one
MOST_TOLERANCE = 0.25
# Two draws show a random real number. A random flag takes more, made while they are quick.
MOST_DRAWS, DRAWING_SECONDS = 24, 0.2
# What the templates define after the reference.
_GENERATED = (
    *("context", "_torch", "_warpsmith", "_run", "_reference", "_as_declared"),
    *("_rows", "_make_inputs", "_is_noise", "_unpacked", "_custom_inputs"),
)


class Translation:
    def __init__(
        self, path: Path, workloads: Path, specification: Specification, format: Format
    ) -> None:
        self._path, self._workloads = path, workloads
        self._specification, self._format = specification, format
        self._filename = f"{path}: reference"
        with self._blaming_the_reference():
            self._names = vars(load_module(specification.reference, self._filename))

    def context(
        self,
        chosen: Sequence[tuple[Sequence[Row], int]],
        listed: Sequence[Row] = (),
        batch_invariant: str | None = None,
    ) -> ContextSource:
        """`chosen` has each workload's rows and its weight, and `listed` the whole file's rows.

        The latter decide the signature and the tolerance, which so do not change with the choice.
        """
        specification = self._specification
        rows = [self._with_custom_scalars(row) for group, _ in chosen for row in group]
        definition = self._signature([*(row for row in listed if not row.names("custom")), *rows])
        recorded = read_recorded(rows, specification, self._workloads.parent)
        inputs = {name: self._tensor(name, rows, recorded) for name in definition.tensors}
        for row, tensors in zip(rows, recorded, strict=True):
            try:
                specification.check_constraints(row.sizes, row.scalars | tensors)
            except ValueError as error:
                raise BrokenContext(f"{row.place}: {error}. Correct the workload.") from None
        reference, renamed = vacated(specification.reference, _GENERATED)
        text = partial(
            render,
            "context/flashinfer/context.py.jinja",
            reference=reference,
            definition=definition,
            arguments=reference_order(specification, self._names["run"]),
            name=re.sub(r"\W", "_", composed(specification.name))[:84],
            inputs=inputs,
            workloads=[
                Workload({axis: group[0].sizes[axis] for axis in specification.shown}, weight)
                for group, weight in chosen
            ],
            fixed=specification.shown if self._is_fixed(rows) else [],
            tolerance=self._tolerance(listed),
            hints=self._hints(definition, rows),
            make_inputs=supply_source(specification, definition, rows, recorded, renamed),
        )
        variant = Variant(batch_invariant=batch_invariant)
        source = context_from(text(mutates=()), self._path, variant=variant)
        if mutates := try_reference(source, specification, rows[0].sizes):
            source = context_from(text(mutates=mutates), self._path, variant=variant)
        fingerprint = self._fingerprint(source)
        return source.model_copy(update={"definition": definition, "fingerprint": fingerprint})

    def _signature(self, rows: Sequence[Row]) -> Definition:
        try:
            return signature_of(self._specification, self._format, rows, self._names["run"])
        except ValueError as error:
            cure = f" Write {self._workloads}." if "workload file" in str(error) else ""
            raise BrokenContext(f"{self._path}: {error}{cure}") from None

    def _with_custom_scalars(self, row: Row) -> Row:
        inputs, entry = self._specification.inputs, self._specification.custom_inputs_entrypoint
        if not entry:
            return row
        row = replace(row, sources=row.sources or dict.fromkeys(inputs, Source(type="custom")))
        if not (names := [name for name in row.names("custom") if inputs[name].shape is None]):
            return row

        def drawn(device: torch.device, seed: int) -> dict[str, Number]:
            with seeded_on(device, seed):
                made = self._names[entry]({**row.sizes, **row.scalars}, device)
            return {n: made[n].item() if torch.is_tensor(made[n]) else made[n] for n in names}

        def sources(device: torch.device) -> dict[str, Source]:
            """Of the scalars that every draw gives alike. The others stay inputs."""
            fixed, deadline = drawn(device, 0), time.monotonic() + DRAWING_SECONDS
            for seed in range(1, MOST_DRAWS):
                fixed = {n: x for n, x in drawn(device, seed).items() if fixed.get(n) == x}
                if not fixed or time.monotonic() > deadline:
                    break
            return {name: Source(type="custom", value=x) for name, x in fixed.items()}

        with self._blaming_the_reference():
            with suppress(RuntimeError):  # without memory, unless making them needs real values
                return replace(row, sources=row.sources | sources(torch.device("meta")))
            return replace(row, sources=row.sources | sources(torch.device("cpu")))

    def _tensor(self, name: str, rows: Sequence[Row], recorded: Sequence[Recorded]) -> Tensor:
        operand = self._specification.inputs[name]
        if operand.may_index and not rows[0].sources:
            raise BrokenContext(
                f"{self._path}: inputs.{name}: these integers may be indices, which cannot be "
                f"made up. Write {self._workloads}, with a safetensors file for them."
            )
        values = distributions.values_of(
            name, operand, operand.shape_at(rows[0].sizes), self._format
        )
        if not operand.dtype.is_floating_point:
            seen = [int(x) for each in recorded if name in each for x in each[name].aminmax()]
            seen += [int(row.scalars[name]) for row in rows if name in row.scalars]
            values = Integers(min(seen), max(seen) + 1) if seen else values
        return Tensor(*self._specification.axes_of(name), dtype=operand.dtype, values=values)

    def _is_fixed(self, rows: Sequence[Row]) -> bool:
        """Whether valid inputs are known only at the sizes of the workloads."""
        specification = self._specification
        operands = [*specification.inputs.values(), *specification.outputs.values()]
        axes = {x for operand in operands for x in operand.shape or () if not x.isdecimal()}
        variables = set(specification.variables)
        tensors = {name: x.shape for name, x in specification.inputs.items() if x.shape is not None}
        tying = (names for names in map(names_in, specification.constraints) if names & {*tensors})
        tied = {axis for names in tying for name in names for axis in tensors.get(name, [name])}
        return (
            any(row.names("safetensors") for row in rows)
            or any(operand.may_index for operand in specification.inputs.values())
            or set(specification.shown) != variables
            or not tied.isdisjoint(variables)
            or not axes <= variables | specification.constants.keys()
        )

    def _tolerance(self, rows: Sequence[Row]) -> float | None:
        dtypes = [
            y.dtype for y in self._specification.outputs.values() if y.dtype.is_floating_point
        ]
        epsilon = max((torch.finfo(dtype).eps for dtype in dtypes), default=1.0)
        stated = min(((row.tolerance and row.tolerance.max_rtol) or 0.0 for row in rows), default=0)
        return min(stated, MOST_TOLERANCE) if stated > max(LEAST_STATED * epsilon, 1e-4) else None

    def _hints(self, definition: Definition, rows: Sequence[Row]) -> str:
        specification, row = self._specification, rows[0]
        entry = specification.custom_inputs_entrypoint if row.names("custom") else None
        structures = distributions.structures_in(specification, self._format, row)
        return render(
            "context/flashinfer/hints.md.jinja",
            specification=specification,
            definition=definition,
            notes={name: f"It holds {each.description}." for name, each in structures.items()}
            | dict.fromkeys(row.names("safetensors"), "It is recorded, and other values occur.")
            | dict.fromkeys(row.names("custom"), "Its true values come from the function below."),
            custom=entry and reference_source(specification.reference, entry),
        ).strip()

    def _fingerprint(self, source: ContextSource) -> str:
        """Unlike a context file's, this leaves out the harness, which holds the workloads."""
        specification = self._specification
        operands = [*specification.inputs.items(), *specification.outputs.items()]
        meaning = (
            self._format,
            normalized(specification.reference),
            specification.axes,
            specification.constraints,
            [(name, operand.shape, operand.dtype) for name, operand in operands],
            normalized(source.reference),  # which has the scalars
            source.load().constraints,
        )
        return hashlib.sha256(repr(meaning).encode()).hexdigest()[:16]

    @contextmanager
    def _blaming_the_reference(self) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):  # standard output may be promised to --json
                yield
        except (Exception, SystemExit) as error:
            is_missing = isinstance(error, ModuleNotFoundError)
            raise BrokenContext(
                f"{failing_line(error, self._filename)}: {summary(error)}. "
                + ("Install that package." if is_missing else "Fix that line.")
            ) from error

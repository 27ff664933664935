"""The cases of one task. They are drawn from a secret seed and never leave the judge."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.context import label
from warpsmith.errors import InvalidTask
from warpsmith.evaluators.answer import Unusable, answer
from warpsmith.evaluators.case import Case, draw_case, solve
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Failure, Task
from warpsmith.evaluators.inputs import (
    SPECIAL,
    TYPICAL,
    UNUSUAL,
    draw_inputs,
    families,
    secret_generator,
)
from warpsmith.evaluators.lookout import Lookout
from warpsmith.evaluators.memory import fit_in_spare_memory, is_out_of_memory
from warpsmith.evaluators.probes import Probe, full_size_probes, plan_probes
from warpsmith.evaluators.room import require_room
from warpsmith.evaluators.sizes import PROBE_ELEMENTS, elements

KEPT_ELEMENTS = 4 * PROBE_ELEMENTS  # larger probes are kept only while there is room


class Exam:
    def __init__(self, task: Task, device: Device) -> None:
        require_room(task.context, task.workloads, device)
        self.task = task
        self.context = task.context.load()
        self.lookout = Lookout(device)
        self._generator = secret_generator(device.type)
        self._usual_sizes: list[float] = []
        self._kept: dict[int, Case | None] = {}
        self._hoarded: dict[int, Case] = {}
        self.workloads = [self._admitted(workload.sizes) for workload in task.workloads]
        if axis := self.context.constraints.batch_invariant:
            self._admit_batch_axis(axis, min(self.workloads, key=lambda case: case.elements))
        self._may_hoard = not any(case.is_large for case in self.workloads)
        outputs = zip(*(case.expected for case in self.workloads), strict=False)
        self._usual_sizes = [min(each.usual_size() for each in output) for output in outputs]
        growth = max(case.elements // elements(self.context, case.sizes) for case in self.workloads)
        vanishes = any(map(_vanishes, self.workloads))
        self._plan = plan_probes(self.context, task.workloads, self._accepts, growth, vanishes)
        if SPECIAL in families(self.context) and not any(self.probes(only=SPECIAL)):
            raise InvalidTask(
                f"The reference of {task.context.name} raises or is unstable on the special values "
                "that its inputs declare. Handle them in it, and use values that their dtype holds "
                "exactly."
            )

    @property
    def case_count(self) -> int:
        """Once the probes have been drawn, this leaves out those that have no answer."""
        dropped = sum(case is None for case in self._kept.values())
        return len(self.workloads) + len(self._plan) - dropped

    def probes(self, only: str | None = None) -> Iterator[Case]:
        """Use each case and drop it: a large one leaves no room for the next."""
        wanted = (n for n, probe in enumerate(self._plan) if only in (None, probe.family))
        return filter(None, map(self._probe, wanted))

    def at_full_size(self, workload: int) -> Iterator[Case]:
        """Drawn anew each time. Its slices are aligned, as those of a merged tensor are."""
        for probe in full_size_probes(self.context, self.workloads[workload].sizes):
            is_new = probe.family == TYPICAL or probe not in self._plan
            if is_new and (case := self._drawn_if_usable(probe, self.workloads)):
                yield replace(case, ragged=False)

    def draw_ahead(self) -> None:
        """As many of the probes as will be kept."""
        for number in range(len(self._plan)) if self._may_hoard else ():
            self._probe(number)
            if number not in self._kept and number not in self._hoarded:
                return

    def typical_cases(self) -> Iterator[Case]:
        """One for each size and layout."""
        layouts = {layout for tensor in self.context.inputs.values() for layout in tensor.layouts}
        if self.context.free or layouts != {"contiguous"}:
            yield from self.probes(only=TYPICAL)
        yield from self.workloads

    def make_room(self) -> bool:
        """Says whether it held large probes. If so, they are drawn anew from now on."""
        freed = bool(self._hoarded)
        self._hoarded, self._may_hoard = {}, self._may_hoard and not freed
        torch.cuda.empty_cache()
        return freed

    def draw(self, sizes: Sizes) -> Case:
        return draw_case(self.context, sizes, TYPICAL, self._generator)

    def fresh_inputs(self, like: Case) -> list[torch.Tensor]:
        """New values for all inputs but the constant ones."""
        constants = like.constants(self.context)
        return draw_inputs(self.context, like.sizes, TYPICAL, self._generator, constants)

    def solve(self, sizes: Sizes, inputs: list[torch.Tensor], seed: int) -> Case:
        return solve(self.context, sizes, TYPICAL, inputs, seed)

    def redraw(self, like: Case) -> Case:
        """A case that no candidate has seen, but for the rare draw that has no sound answer."""
        try:
            return self.solve(like.sizes, self.fresh_inputs(like), like.seed)
        except Unusable:
            return like

    def unlike(self, case: Case) -> Case:
        """Of the same sizes. A harness may give all typical draws one structure, as of lengths."""
        probe = Probe(case.sizes, UNUSUAL, case.layouts)
        other = self._drawn_if_usable(probe, [case]) if self.context.harness.make_inputs else None
        return other or self.redraw(case)

    def _accepts(self, sizes: Sizes) -> bool:
        return self._shapes_at(sizes) is not None

    def _shapes_at(self, sizes: Sizes) -> list[torch.Size] | None:
        """Of the outputs, if the reference accepts these sizes."""
        try:
            inputs = draw_inputs(self.context, sizes, TYPICAL, self._generator, 0)
            return [y.shape for y in answer(self.context, inputs).tensors]
        except (Unusable, RuntimeError, ValueError):
            return None

    def _probe(self, number: int) -> Case | None:
        if number in self._kept or number in self._hoarded:
            return self._hoarded.get(number) or self._kept[number]
        case = self._drawn_if_usable(self._plan[number], self.workloads)
        if case is None or case.elements <= KEPT_ELEMENTS:
            self._kept[number] = case
        elif self._may_hoard and fit_in_spare_memory(
            x for each in (case, *self._hoarded.values()) for x in each.tensors
        ):
            self._hoarded[number] = case
        return case

    def _drawn_if_usable(self, probe: Probe, typical: Sequence[Case]) -> Case | None:
        like = next((case for case in typical if self._may_share_constants(probe, case)), None)
        with suppress(Unusable):  # where the reference has no answer, none is asked for
            usual = () if probe.family == TYPICAL else self._usual_sizes
            case = draw_case(
                self.context, probe.sizes, probe.family, self._generator, like, probe.layouts, usual
            )
            return replace(case, ragged=True)
        return None

    def _may_share_constants(self, probe: Probe, case: Case) -> bool:
        """A problem makes its weights slowly, and a model's would soon fill the device."""
        shapes = {name: x.shape for name, x in case.constants(self.context).items()}
        is_costly = sum(shape.numel() for shape in shapes.values()) > KEPT_ELEMENTS
        return (
            probe.family != TYPICAL
            and (is_costly or self.context.makes_inputs)
            and all(self.context.inputs[name].shape(probe.sizes) == s for name, s in shapes.items())
        )

    def _admitted(self, sizes: Sizes) -> Case:
        name = self.task.context.name
        try:
            case = self.draw(sizes)
            lazy = self._lazy_answer_that_passes(case)
        except Unusable as error:
            raise InvalidTask(
                f"The reference of {name} cannot be judged at {label(sizes)}: {error}."
            ) from error
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise InvalidTask(
                f"The workload {label(sizes)} of {name} does not fit this device beside its "
                "expected values. "
                "Make it smaller."
            ) from error
        if lazy:
            raise InvalidTask(
                f"{name} proves nothing at {label(sizes)}, because {lazy} would pass. "
                "Declare inputs on which the output depends."
            )
        return case

    def _admit_batch_axis(self, axis: str, case: Case) -> None:
        size = case.sizes[axis]
        count = size // 2 or 2
        shapes = self._shapes_at({**case.sizes, axis: count})
        if shapes and all(
            batch_dimension(whole.shape, part, size, count) is None
            for whole, part in zip(case.expected, shapes, strict=True)
        ):
            raise InvalidTask(
                f"No output of {self.task.context.name} has a row for each of {axis!r}, so any "
                "kernel would pass as batch invariant. Name the axis that counts a batch's rows."
            )

    def _lazy_answer_that_passes(self, typical: Case) -> str | None:
        """Zeros and other constants pass only where the output for other inputs does."""
        earlier = answer(self.context, self.fresh_inputs(typical)).tensors
        if [output.shape for output in earlier] != [each.shape for each in typical.expected]:
            raise Unusable("the shape of its output depends on the values of its inputs")
        lazy: dict[str, int | None] = {"the output for other inputs": None}
        for position, name in enumerate(self.context.inputs):
            x = typical.inputs[position]
            if [(x.shape, x.dtype)] == [(output.shape, output.dtype) for output in earlier]:
                lazy[f"a copy of {name}"] = position

        def still_passing(case: Case | None) -> dict[str, int | None]:
            return {
                name: copied
                for name, copied in lazy.items()
                if case is None
                or _passes(case, earlier if copied is None else [case.inputs[copied]])
            }

        lazy = still_passing(typical)
        # With inputs in [0, 1), a copy passes for ReLU. It is enough that one family tells.
        for family in families(self.context, _vanishes(typical))[1:]:
            if lazy:
                probe = Probe(typical.sizes, family, typical.layouts)
                lazy = still_passing(self._drawn_if_usable(probe, [typical]))
        return next(iter(lazy), None)


def batch_dimension(whole: torch.Size, part: torch.Size, size: int, count: int) -> int | None:
    """Of an output, the only one that goes from `size` to `count` when the batch does."""
    along = [d for d, pair in enumerate(zip(whole, part, strict=False)) if pair == (size, count)]
    return along[0] if len(along) == 1 else None


def _vanishes(case: Case) -> bool:
    return any(each.vanishes() for each in case.expected)


def _passes(case: Case, outputs: list[torch.Tensor]) -> bool:
    try:
        case.check(outputs)
    except Failure:
        return False
    return True

"""The cases of one task. They are drawn from a secret seed and never leave the judge."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from warpsmith.context.context import label
from warpsmith.context.tensor import Sizes
from warpsmith.errors import InvalidTask
from warpsmith.evaluators.case import Case, Unusable, answer, draw_case, solve
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Failure, Task
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs, families, secret_generator
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.sizes import PROBE_ELEMENTS, awkward_sizes, elements, shrunk

KEPT_ELEMENTS = 4 * PROBE_ELEMENTS  # larger probes, of fixed sizes, are drawn anew each time


class Exam:
    def __init__(self, task: Task, device_type: DeviceType) -> None:
        self.task = task
        self.context = task.context.load()
        self._generator = secret_generator(device_type)
        self._kept: dict[tuple[str, str], Case | None] = {}
        self.workloads = [self._admitted(workload.sizes) for workload in task.workloads]

    def probes(self, only: str | None = None) -> Iterator[Case]:
        """Cases with awkward sizes and harsh values, cheapest first."""
        sizes = [workload.sizes for workload in self.task.workloads]
        largest = {axis: max(each[axis] for each in sizes) for axis in self.context.axes}
        small, *awkward = awkward_sizes(self.context, largest)
        every = families(self.context)
        wanted = [(small, family) for family in every]
        wanted += [(each, family) for each in awkward for family in every[:2]]
        # A kernel may take another path at the workloads' own sizes, so those get every family too.
        wanted += [(shrunk(self.context, each), family) for each in sizes for family in every]
        for key, (each, family) in {
            (label(s), f): (s, f) for s, f in wanted if only in (None, f)
        }.items():
            case = self._kept[key] if key in self._kept else self._drawn_if_usable(each, family)
            if case is None or elements(self.context, each) <= KEPT_ELEMENTS:
                self._kept[key] = case
            if case:
                yield case

    def draw(self, sizes: Sizes, family: str = TYPICAL, seed: int | None = None) -> Case:
        return draw_case(self.context, sizes, family, self._generator, seed)

    def fresh_inputs(self, like: Case) -> list[torch.Tensor]:
        """New values for all inputs but the constant ones."""
        declared = zip(self.context.inputs.items(), like.inputs, strict=True)
        constants = {name: x for (name, tensor), x in declared if tensor.constant}
        return draw_inputs(self.context, like.sizes, TYPICAL, self._generator, constants)

    def solve(self, sizes: Sizes, inputs: list[torch.Tensor], seed: int) -> Case:
        return solve(self.context, sizes, TYPICAL, inputs, self._generator, seed)

    def redraw(self, like: Case) -> Case:
        """A case that no candidate has seen, but for the rare draw that has no sound answer."""
        try:
            return self.solve(like.sizes, self.fresh_inputs(like), like.seed)
        except Unusable:
            return like

    def _drawn_if_usable(self, sizes: Sizes, family: str, seed: int | None = None) -> Case | None:
        with suppress(Unusable):  # where the reference has no answer, none is asked for
            return self.draw(sizes, family, seed)
        return None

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
                f"The workload {label(sizes)} of {name} does not fit this device in fp64. "
                "Make it smaller."
            ) from error
        if lazy:
            raise InvalidTask(
                f"{name} proves nothing at {label(sizes)}, because {lazy} would pass. "
                "Declare inputs on which the output depends."
            )
        return case

    def _lazy_answer_that_passes(self, typical: Case) -> str | None:
        """Zeros and other constants pass only where the output for other inputs does."""
        earlier = answer(self.context, self.fresh_inputs(typical)).tensors
        if [output.shape for output in earlier] != [each.shape for each in typical.expected]:
            raise Unusable("the shape of its output depends on the values of its inputs")
        lazy: dict[str, int | None] = {"the output for other inputs": None}
        for position, name in enumerate(self.context.inputs):
            if [typical.inputs[position].shape] == [output.shape for output in earlier]:
                lazy[f"a copy of {name}"] = position
        # With inputs in [0, 1), a copy passes for ReLU. It is enough that one family tells.
        for family in families(self.context):
            case = (
                typical
                if family == TYPICAL
                else self._drawn_if_usable(typical.sizes, family, typical.seed)
            )
            if case is None:
                continue
            for name, copied in list(lazy.items()):
                try:
                    case.check(earlier if copied is None else [case.inputs[copied]])
                except Failure:
                    del lazy[name]
            if not lazy:
                return None
        return next(iter(lazy))

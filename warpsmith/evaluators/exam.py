"""The cases of one task. They are drawn from a secret seed and never leave the judge."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from warpsmith.context.context import label
from warpsmith.context.tensor import Sizes
from warpsmith.errors import InvalidTask
from warpsmith.evaluators.case import Case, Unusable, draw_case
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Failure, Task
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs, families, secret_generator
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.sizes import awkward_sizes, shrunk


class Exam:
    def __init__(self, task: Task, device_type: DeviceType) -> None:
        self.task = task
        self.context = task.context.load()
        self.generator = secret_generator(device_type)
        self.workloads = [self._admitted(workload.sizes) for workload in task.workloads]
        self.probes = list(self._probes())
        """Small cases with awkward sizes and harsh values, cheapest first."""

    def draw(self, sizes: Sizes, family: str = TYPICAL) -> Case:
        return draw_case(self.context, sizes, family, self.generator)

    def _probes(self) -> Iterator[Case]:
        sizes = [workload.sizes for workload in self.task.workloads]
        largest = {axis: max(each[axis] for each in sizes) for axis in self.context.axes}
        small, *awkward = awkward_sizes(self.context, largest)
        # A kernel may take another path at the workloads' own sizes, so those get every family too.
        near = {label(each): each for each in (shrunk(self.context, s) for s in sizes)}
        wanted = [(small, family) for family in families(self.context)]
        wanted += [(each, family) for each in awkward for family in families(self.context)[:2]]
        wanted += [(each, family) for each in near.values() for family in families(self.context)]
        for each, family in wanted:
            with suppress(Unusable):  # where the reference has no answer, none is asked for
                yield self.draw(each, family)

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

    @torch.no_grad()
    def _lazy_answer_that_passes(self, case: Case) -> str | None:
        others = draw_inputs(self.context, case.sizes, TYPICAL, self.generator)
        earlier = self.context.reference(*others)
        earlier = [earlier] if isinstance(earlier, torch.Tensor) else list(earlier)
        if [output.shape for output in earlier] != [each.shape for each in case.expected]:
            raise Unusable("the shape of its output depends on the values of its inputs")
        answers = {"the output for other inputs": earlier}
        if len(earlier) == 1:
            for name, x in zip(self.context.inputs, case.inputs, strict=True):
                if x.shape == earlier[0].shape:
                    answers[f"a copy of {name}"] = [x]
        for answer, outputs in answers.items():
            with suppress(Failure):
                case.check(outputs)
                return answer
        return None

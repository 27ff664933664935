"""Times and studies PyTorch on each workload."""

from functools import partial

from warpsmith.context.tensor import dtype_name
from warpsmith.evaluators.evaluation import Baseline
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.expected import Expected
from warpsmith.evaluators.generated import MAX_CHARACTERS
from warpsmith.evaluators.rivals import Rivals
from warpsmith.evaluators.stopwatch import CALLS
from warpsmith.evaluators.survey import Output, Study, Survey
from warpsmith.evaluators.taming import tamed_text


def survey(exam: Exam, rivals: Rivals) -> Survey:
    found = [_study(exam, rivals, workload) for workload in range(len(exam.workloads))]
    baselines, studies = zip(*found, strict=True)
    return Survey(
        baselines=baselines,
        studies=studies,
        rates=rivals.rates(exam),
        artifacts=rivals.artifacts(exam),
    )


def _study(exam: Exam, rivals: Rivals, workload: int) -> tuple[Baseline, Study]:
    case, field = exam.workloads[workload], rivals.on(exam, workload)
    times, profiles, generated = {}, {}, ""
    for name in field.rivals:
        rival = rivals.on(exam, workload).rivals[name]  # anew, in case a profile ended the session
        with rival.holding(case):
            times[name] = exam.lookout.steady(partial(rival.time, case, CALLS)).time
            if name == "compiled":
                reply = rival.session.ask_aside("generated", config=rival.config)
                generated = tamed_text(str(reply.get("generated", "")), MAX_CHARACTERS)
            profiles[name] = rival.profile()
    return field.baseline(times), Study(
        demand=field.demand,
        outputs=tuple(map(_output, case.expected)),
        eager=profiles["eager"],
        compiled=profiles.get("compiled"),
        generated=generated,
    )


def _output(expected: Expected) -> Output:
    return Output(
        shape=tuple(expected.shape),
        dtype=dtype_name(expected.dtype),
        largest_error=expected.tolerance.largest,
        mean_error=expected.tolerance.overall,
    )

import pytest

from warpsmith.agent.finals import against_the_survey, doubts, finalist
from warpsmith.evaluators.evaluation import Evaluation, Lead


def confirmation(history, **baseline):
    times = {"time": 50, "lower_bound": 2, "wall": 1, "baseline_wall": 1}
    measured = history.baselines[0].model_copy(update=baseline)
    lead = Lead(workload=0, baseline=measured, evidence="clock", **times)
    return Evaluation(stage="confirm", verdict="correct", reason="", leads=[lead])


@pytest.mark.parametrize(("is_in_bench", "first"), [(False, "pytorch_alone"), (True, "kernel")])
def test_in_a_bench_only_a_kernel_may_win(story, is_in_bench, first):
    history = story()
    history.is_in_bench = is_in_bench
    history.tried("pytorch_alone", 25, languages=())
    history.tried("kernel", 50)
    assert finalist(history, 0).candidate.name == first


@pytest.mark.parametrize(("compiled", "verdict"), [(105, "correct"), (None, "infra_error")])
def test_a_lead_counts_only_over_the_baseline_that_the_run_began_with(story, compiled, verdict):
    history = story()
    kept = against_the_survey(history, confirmation(history, compiled=compiled))
    assert (kept.verdict, bool(kept.leads)) == (verdict, bool(compiled))


@pytest.mark.parametrize(("time", "count"), [(110, 0), (130, 1)])
def test_a_baseline_that_has_slowed_down_is_pointed_out(story, time, count):
    history = story()
    assert len([*doubts(history, confirmation(history, eager=time, compiled=time))]) == count

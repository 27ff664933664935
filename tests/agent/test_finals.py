import pytest

from warpsmith.agent.finals import against_the_survey, doubts, finalist, finalists
from warpsmith.context.variant import Variant
from warpsmith.evaluators.evaluation import Evaluation, Lead
from warpsmith.kernels.catalog import read_target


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


def test_under_batch_invariance_one_kernel_serves_all_workloads_though_it_is_slower(story):
    history = story(2)
    context = read_target("softmax", Variant(batch_invariant="rows"))
    history.tried("for_few", 50, 900)
    history.tried("even", 120, 120)
    assert [entry.candidate.name for entry in finalists(history).values()] == ["for_few"]
    history.task = history.task.model_copy(update={"context": context})
    assert [entry.candidate.name for entry in finalists(history).values()] == ["even"] * 2


def test_a_configuration_that_is_not_invariant_does_not_rule_out_the_others(story):
    history, fault = story(), {"stage": "confirm", "verdict": "rejected", "varies_with_batch": True}
    candidate = history.tried("k", 10, config={"n": 1})
    history.tried("k", 20, config={"n": 2}, stage="tune")
    history.tried("k", config={"n": 1}, **fault)
    assert [each.entry.config for each in history.ranking(0)] == [{"n": 2}]
    history.tried("k", config={"n": 2}, **fault)
    assert history.decisive(candidate).verdict == "rejected"

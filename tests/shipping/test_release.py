from datetime import UTC, datetime

import pytest

from warpsmith import Workload
from warpsmith.context.variant import Variant
from warpsmith.evaluators.evaluation import Baseline, Evaluation, Task, Timing
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.catalog import read_target
from warpsmith.shipping.release import next_routes
from warpsmith.storage.records import Attempt, Run

CONTEXT = read_target("softmax")


def run(winners, rows=(1, 2), compiled=2.0, context=CONTEXT):
    workloads = [Workload({"rows": n, "columns": 8}, weight=n) for n in rows]
    return Run(
        id=1,
        command="optimize",
        status="finished",
        started=datetime.now(UTC),
        ended=None,
        task=Task(context=context, workloads=workloads, timeout=1),
        device=describe_device("cpu"),
        candidates=1,
        baselines=[Baseline(floor=1, eager=4, compiled=compiled)] * len(rows),
        wins=[
            each.model_copy(update={"lead": each.lead.model_copy(update={"workload": position})})
            for position, each in winners.items()
        ],
        release=None,
    )


def outline(routes):
    return [(route.workload.sizes["rows"], route.runs) for route in routes]


@pytest.fixture
def current(winner, release):
    return release(CONTEXT, next_routes(run({0: winner(), 1: winner()}), [], {}, None))


def test_no_winner_makes_no_release():
    assert next_routes(run({}), [], {}, None) is None


@pytest.mark.parametrize(("compiled", "best"), [(2, "compiled"), (5, "eager"), (None, "eager")])
def test_a_workload_without_a_winner_gets_the_best_baseline(winner, compiled, best):
    routes = next_routes(run({0: winner()}, compiled=compiled), [], {}, None)
    assert outline(routes) == [(1, "winner"), (2, best)]


def test_the_users_kernel_serves_where_nothing_beat_it(winner):
    routes = next_routes(run({0: winner()}), [], {0: winner(), 1: winner()}, None)
    assert outline(routes) == [(1, "winner"), (1, "own"), (2, "own")]


def test_the_same_winners_with_other_times_make_no_new_release(winner, current):
    assert next_routes(run({0: winner(time=0.9), 1: winner()}), [], {}, current) is None


def test_new_workloads_join_the_earlier_ones(winner, current):
    routes = next_routes(run({0: winner()}, rows=[3]), [], {}, current)
    assert outline(routes) == [(3, "winner"), (1, "winner"), (2, "winner")]


def test_a_changed_reference_drops_the_earlier_winners(winner, current):
    changed = CONTEXT.model_copy(update={"fingerprint": "other"})
    routes = next_routes(run({0: winner()}, rows=[3], context=changed), [], {}, current)
    assert outline(routes) == [(3, "winner")]


@pytest.mark.parametrize(
    ("verdict", "time", "outcome"),
    [
        ("infra_error", None, None),
        ("timeout", None, None),
        ("correct", 9.0, None),
        ("incorrect", None, [(1, "compiled"), (2, "compiled")]),
    ],
)
def test_one_examination_takes_a_winner_out_only_for_a_wrong_result(
    winner, current, verdict, time, outcome
):
    timings = [Timing(time=time, mean=time, device=time, wall=time)] * 2 if time else []
    evaluation = Evaluation(stage="examine", verdict=verdict, reason="", timings=timings)
    attempt = Attempt(candidate=winner().entry.candidate, evaluation=evaluation)
    routes = next_routes(run({}), [attempt], {}, current)
    assert (routes and outline(routes)) == outcome


@pytest.mark.parametrize(
    ("time", "bound", "is_replaced"),
    [(1.5, 1.3, False), (0.95, 2.1, False), (0.5, 1.5, False), (0.5, 0, False), (0.5, 3.8, True)],
)
def test_a_kernel_that_the_run_has_not_measured_is_held_to_its_stored_lead(
    winner, current, time, bound, is_replaced
):
    other = winner("other = 1", time=time)
    other = other.model_copy(update={"lead": other.lead.model_copy(update={"lower_bound": bound})})
    assert bool(next_routes(run({0: other}), [], {}, current)) == is_replaced


def test_the_users_kernel_stays_in_its_configuration_and_yields_to_another_file(winner, release):
    current = release(CONTEXT, next_routes(run({}, [1]), [], {0: winner(config={"n": 1})}, None))
    for own in ({}, {0: winner(config={"n": 2}, time=0.95)}):
        assert next_routes(run({}, [1]), [], own, current) is None
    [route] = next_routes(run({}, [1]), [], {0: winner("edited = 1", time=1.2)}, current)
    assert route.entry.candidate.source == "edited = 1"


def test_a_changed_reference_supersedes_its_release_even_without_a_winner(current):
    changed = CONTEXT.model_copy(update={"fingerprint": "other"})
    assert outline(next_routes(run({}, [3], context=changed), [], {}, current)) == [(3, "compiled")]


def test_the_users_kernel_is_released_without_a_winner(winner):
    assert outline(next_routes(run({}, [1]), [], {0: winner()}, None)) == [(1, "own")]


def test_the_overall_speedup_weighs_workloads_and_counts_no_winner_as_one(winner):
    assert run({1: winner(time=0.25)}).speedup == pytest.approx(8 ** (2 / 3))


@pytest.mark.parametrize(("columns", "rows"), [((8, 8), [2]), ((9, 16), [2, 1])])
def test_an_invariant_release_has_one_kernel_wherever_a_row_can_go(winner, release, columns, rows):
    context = read_target("softmax", Variant(batch_invariant="rows"))
    old = run({0: winner("old = 1", {"rows": (1, 1), "columns": columns})}, [1], context=context)
    new = run({0: winner("new = 1", {"rows": (2, 4), "columns": (4, 8)})}, [2], context=context)
    current = release(context, next_routes(old, [], {}, None))
    assert outline(next_routes(new, [], {}, current)) == [(n, "winner") for n in rows]
    assert next_routes(run({}, context=context), [], {}, current) is None


@pytest.mark.parametrize(("config", "left"), [({"n": 1}, [(1, "eager")]), ({"n": 2}, None)])
def test_an_invariant_route_goes_only_if_its_own_configuration_varies(
    winner, release, config, left
):
    context, won = read_target("softmax", Variant(batch_invariant="rows")), winner(config={"n": 1})
    current = release(context, next_routes(run({0: won}, [1], context=context), [], {}, None))
    rejection = Evaluation(
        stage="examine", verdict="rejected", reason="", config=config, varies_with_batch=True
    )
    attempts = [Attempt(candidate=won.entry.candidate, evaluation=rejection)]
    routes = next_routes(run({}, context=context), attempts, {}, current)
    assert (routes and outline(routes)) == left

"""Released kernels are verified again after an upgrade, and leave if they fail or lose."""

from itertools import count

import pytest

from tests.agent.nights import MINE
from warpsmith.context.variant import Variant
from warpsmith.errors import InfraError
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.events import events_of
from warpsmith.storage.releases import all_releases
from warpsmith.storage.rollback import roll_back

FAULTS = ["build_error", "crashed", "timeout", "out_of_memory", "incorrect", "rejected", 130]


def test_routes_that_traffic_has_left_are_verified_once_for_each_upgrade(nights):
    nights.night(rows=(8, 512))
    nights.night(rows=[8])
    assert nights.confirmed == [("library", 8)]
    nights.upgrade(torch="3.0")
    nights.night(rows=[8])
    assert nights.confirmed == [("library", 8), ("library", 512)]
    assert "verified again, since torch went from 2.11 to 3.0" in nights.notes[-2]
    nights.night(rows=[8])
    assert (nights.confirmed, nights.stands[0]) == ([("library", 8)], 1)


def test_a_route_that_a_later_release_only_carries_is_still_due(nights):
    nights.night(rows=[512])
    nights.upgrade()
    nights.kernels["library"] = lambda rows, columns: 50 if rows == 8 else "infra_error"
    nights.night(rows=[8])
    assert nights.stands == (2, {8: "library", 512: "library"})
    nights.kernels["library"] = 50
    nights.night(rows=[8])
    assert ("library", 512) in nights.confirmed


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_kernel_that_fails_or_loses_leaves_with_its_reason(nights, database, fault, is_upgraded):
    nights.night()
    nights.kernels["library"] = fault
    if is_upgraded:
        nights.upgrade()
    run = nights.night()
    assert (nights.stands, run.status) == ((2, {8: "compiled"}), "finished")
    reason = all_releases(database)[0].routes[0].fault
    assert ("0.77× the baseline" if fault == 130 else f"{fault}: For a reason.") in reason
    assert reason in events_of(database, run.job)[-1].text
    assert sum(reason in note for note in nights.notes) == 1
    nights.night()
    assert nights.stands[0] == 2


@pytest.mark.parametrize("fault", ["crashed", 130])
def test_only_the_route_at_fault_leaves_though_traffic_has_left_it(nights, fault):
    nights.night(rows=(8, 64, 512))
    nights.kernels["library"] = lambda rows, columns: fault if rows == 512 else 50
    nights.upgrade()
    nights.night(rows=[8])
    assert nights.stands == (2, {8: "library", 64: "library", 512: "eager"})


def test_a_wrong_result_on_an_earlier_workload_keeps_it_from_winning_again(nights):
    nights.night(rows=(8, 512))
    nights.kernels["library"] = lambda rows, columns: "incorrect" if rows == 512 else 50
    nights.upgrade()
    assert nights.night(rows=[8]).speedup is None
    assert nights.stands == (2, {8: "compiled", 512: "eager"})


@pytest.mark.parametrize("fault", ["timeout", 130])
def test_one_bad_measurement_takes_nothing_out(nights, fault):
    nights.night()
    results = iter([50, fault])
    nights.kernels["library"] = lambda **_: next(results, 50)
    nights.night()
    assert (nights.stands[0], nights.confirmed) == (1, [("library", 8)] * 2)


def test_a_failure_at_a_size_that_it_never_served_takes_nothing_out(nights):
    nights.night(timeout=60)
    nights.kernels["library"] = lambda rows, columns: "timeout" if rows > 100 else 50
    nights.night(rows=(8, 10, 5000), timeout=1)
    assert (nights.stands, nights.timeout) == ((1, {8: "library"}), 60)


@pytest.mark.parametrize("batch", [None, "rows"])
def test_a_kernel_that_crashes_within_its_ranges_leaves(nights, database, batch):
    nights.context = read_target("softmax", Variant(batch_invariant=batch))
    nights.night()
    nights.kernels["library"] = lambda rows, columns: "crashed" if rows == 10 else 50
    nights.night(rows=(12, 10))
    assert not any(route.entry for route in nights.release.routes)
    assert all_releases(database)[0].routes[0].fault.startswith("At rows=10 ")


def test_a_first_configuration_that_does_not_fit_casts_no_doubt_on_the_released_one(
    nights, monkeypatch
):
    monkeypatch.setattr("warpsmith.agent.tuner._DOES_NOT_FIT", "For a reason")
    nights.kernels = {"library1": "build_error", "library2": 50}
    for _ in range(2):
        nights.night()
        assert (nights.stands, nights.confirmed) == ((1, {8: "library2"}), [("library2", 8)])


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_no_winner_leaves_for_losing_to_an_own_kernel_that_was_rolled_back(
    nights, database, is_upgraded
):
    nights.kernels["mine"] = 20
    nights.night()
    nights.night(own=MINE)
    assert nights.stands == (2, {8: "mine"})
    roll_back(database, "softmax")
    if is_upgraded:
        nights.upgrade()
    nights.night(own=MINE)
    assert nights.stands == (1, {8: "library"})
    nights.kernels["library"] = 130
    nights.night(own=MINE)
    assert nights.stands == (3, {8: "compiled"})


def test_a_winner_that_falls_behind_a_released_own_kernel_leaves(nights):
    nights.kernels["mine"] = 70
    nights.night(own=MINE)
    assert [route.runs for route in nights.release.routes] == ["winner", "own"]
    nights.kernels["library"] = 85
    nights.night(own=MINE)
    assert [route.runs for route in nights.release.routes] == ["own"]


def test_a_kernel_may_be_wrong_for_a_fixed_size_that_it_never_served(nights, context_file):
    nights.context = read_target(context_file(more='fixed=["columns"]'))
    nights.kernels["narrow"] = lambda rows, columns: 50 if columns == 64 else "incorrect"
    nights.night("narrow")
    nights.night(rows=[9], columns=128)
    assert nights.stands == (1, {8: "narrow"})


def test_ranges_that_no_longer_hold_are_cut_after_an_upgrade(nights):
    nights.night()
    nights.reach = 1
    nights.night(rows=[8])
    assert nights.stands[0] == 1
    nights.upgrade()
    nights.kernels["library"] = lambda rows, columns: 50 if rows == 8 else 500
    nights.night(rows=[512])
    assert (nights.stands[0], nights.release.routes[1].lead.ranges["rows"]) == (2, (8, 8))


def test_the_ranges_among_tonights_workloads_are_no_reason_to_cut(nights):
    nights.night(rows=(8, 512))
    nights.upgrade()
    calls = count()

    def unlucky_at_first(rows, columns):
        nights.reach = 1 if next(calls) < 4 else 2  # tonight's two, and the first with both
        return 50

    nights.kernels["library"] = unlucky_at_first
    nights.night(rows=[8])
    assert (nights.stands[0], nights.confirmed[1:]) == (1, [("library", 8, 512)] * 2)


def test_an_invariant_kernel_may_lose_but_not_fail(nights):
    nights.context = read_target("softmax", Variant(batch_invariant="rows"))
    nights.night()
    for torch, result, stands in [
        ("3", 130, (1, {8: "library"})),
        ("4", "crashed", (2, {8: "eager"})),
    ]:
        nights.upgrade(torch=torch)
        nights.kernels["library"] = result
        nights.night()
        assert nights.stands == stands


def test_an_infra_error_takes_nothing_out_and_leaves_the_rest_for_resume(nights):
    nights.night(rows=(8, 512))
    nights.upgrade()
    nights.kernels["library"] = lambda rows, columns: "infra_error" if rows == 512 else 50
    run = nights.night(rows=[8])
    assert (run.status, nights.stands[0], type(nights.error)) == ("failed", 1, InfraError)
    assert "was not verified again" in run.reason
    nights.kernels["library"] = 50
    assert (nights.resume(run).status, nights.confirmed) == ("finished", [("library", 512)])


def test_a_workload_that_cannot_be_judged_any_more_is_named(nights):
    nights.night(rows=(8, 512))
    nights.upgrade()
    nights.kernels["library"] = lambda rows, columns: "invalid_task" if rows == 512 else 50
    assert (nights.night(rows=[8]).status, nights.stands[0]) == ("finished", 1)
    assert "cannot be verified again" in nights.notes[-1]


def test_a_spent_budget_skips_none_of_it(nights):
    nights.night(rows=(8, 512))
    nights.upgrade()
    nights.kernels["library"] = "build_error"
    nights.night(rows=[8], max_seconds=0)
    assert nights.stands == (2, {8: "compiled", 512: "eager"})


def test_what_a_run_measured_before_an_upgrade_does_not_count_after_it(nights):
    run = nights.night()
    nights.upgrade()
    nights.kernels["library"] = 130
    nights.resume(run)
    assert nights.stands == (2, {8: "compiled"})


def test_nor_do_the_ranges_that_it_found(nights):
    run = nights.night()
    nights.upgrade()
    nights.reach = 1
    for _ in range(2):
        nights.resume(run)
        assert (nights.stands[0], nights.release.routes[0].lead.ranges["rows"]) == (2, (8, 8))


def test_a_rollback_warns_of_the_fault_and_the_next_run_decides_anew(nights, database):
    nights.night()
    nights.night(rows=[512])
    assert roll_back(database, "softmax", to=2).warnings == ()
    nights.upgrade()
    nights.kernels["library"] = "crashed"
    nights.night()
    fault, change, _ = roll_back(database, "softmax", to=1).warnings
    assert fault.startswith(
        "Run 3 found: At rows=8 columns=64, softmax_cpp has the verdict crashed"
    )
    assert change == "Since release 1 was verified, driver went from unknown to 600."
    nights.night()
    assert nights.stands == (4, {8: "compiled"})
    roll_back(database, "softmax", to=1)
    nights.kernels["library"] = 50
    nights.night()
    assert (nights.stands[0], nights.release.routes[0].fault) == (1, "")

"""A run releases only what is better, however noisy its times and unlike its devices."""

import random
from itertools import cycle

import pytest

from tests.agent.nights import MINE
from warpsmith.context.variant import Variant
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.routes import MOST_EARLIER_ROUTES


@pytest.mark.parametrize("batch", [None, "rows"])
def test_noise_and_unlike_devices_make_no_new_release(nights, batch):
    draw = random.Random(0)
    nights.context = read_target("softmax", Variant(batch_invariant=batch))
    nights.pace = lambda: draw.choice([0.7, 1, 1.4])

    def noisy(rows, columns):
        return (50 if rows == 8 else 150) * draw.uniform(0.95, 1.05)

    nights.kernels = dict.fromkeys(["library1", "library2", "library3"], noisy)
    nights.night(rows=(8, 512))
    first = nights.stands
    for _ in range(8):
        nights.eager = draw.uniform(70, 140)
        nights.night(rows=(8, 512))
    assert (nights.stands, first[0], nights.error) == (first, 1, None)


@pytest.mark.parametrize("batch", [None, "rows"])
@pytest.mark.parametrize(("time", "winner"), [(47, "library1"), (35, "library2")])
def test_a_route_is_replaced_only_by_a_sound_margin(nights, batch, time, winner):
    nights.context = read_target("softmax", Variant(batch_invariant=batch))
    nights.kernels = {"library1": 50, "library2": 90}
    nights.night()
    nights.kernels["library2"] = time
    run = nights.night()
    assert nights.stands[1] == {8: winner}
    assert run.winners[0].entry.config == nights.release.routes[0].entry.config


def test_the_margin_is_over_what_the_released_kernel_does_tonight(nights):
    nights.kernels = {"library1": 20, "library2": 60}
    nights.night()
    nights.kernels["library1"] = 90
    nights.night()
    assert nights.stands == (2, {8: "library2"})


def test_one_unlucky_measurement_does_not_cost_a_kernel_its_place(nights):
    nights.kernels = {"library1": 50, "library2": 52}
    nights.night()
    times = iter([60, 90])
    nights.kernels["library1"] = lambda **_: next(times, 50)
    nights.night()
    assert nights.confirmed == [("library1", 8), ("library2", 8), ("library1", 8)]
    assert nights.stands == (1, {8: "library1"})


@pytest.mark.parametrize(("time", "runs"), [(93, "compiled"), (80, "library")])
def test_pytorch_too_is_replaced_only_by_a_sound_margin(nights, time, runs):
    for slow in (150, time):
        nights.kernels["library"] = lambda rows, columns, slow=slow: 50 if rows == 8 else slow
        nights.night(rows=(8, 512))
    assert nights.stands[1] == {8: "library", 512: runs}


def test_a_slow_device_takes_out_no_winner(nights):
    nights.night()
    paces = iter([1])  # the survey's
    nights.pace = lambda: next(paces, 3)
    assert nights.night().speedup == 2
    assert nights.stands == (1, {8: "library"})


def test_under_invariance_a_fast_device_makes_no_winner(nights):
    nights.context = read_target("softmax", Variant(batch_invariant="rows"))
    nights.kernels |= {"slower": 60}
    paces = iter([1, 1, 1])  # the survey's, and those of the library's kernel
    nights.pace = lambda: next(paces, 0.5)
    assert nights.night("slower").speedup == 2
    assert nights.stands == (1, {8: "library"})


def test_traffic_that_drifts_within_the_ranges_makes_no_release(nights):
    times = cycle([50, 52, 49])
    nights.kernels = dict.fromkeys(["library1", "library2"], lambda **_: next(times))
    for rows in (64, 70, 90, 50):
        nights.night(rows=[rows])
    assert nights.stands == (1, {64: "library1"})
    nights.night(rows=[71], is_job=False)
    assert nights.stands == (2, {71: "library1", 64: "library1"})


@pytest.mark.parametrize("time", [99, 108])
def test_a_command_gives_its_workload_to_pytorch_where_a_neighbour_does_not_win(nights, time):
    nights.kernels["library"] = lambda rows, columns: time if rows == 12 else 50
    nights.night()
    nights.night(rows=[12])
    assert nights.stands == (1, {8: "library"})
    nights.night(rows=[12], is_job=False)
    assert nights.stands == (2, {12: "compiled", 8: "library"})


def test_a_command_gives_its_workload_to_the_own_kernel_that_wins_there(nights):
    nights.kernels |= {"library": 500, "mine": 20}
    nights.night(own=MINE)
    nights.night(rows=[12], is_job=False)
    assert nights.stands == (2, {12: "mine", 8: "mine"})


def test_new_traffic_makes_a_release_only_where_it_changes_what_runs(nights):
    nights.kernels["library"] = lambda rows, columns: 150 if rows in (100, 5000) else 50
    for rows, number in [(64, 1), (5000, 1), (1000, 2), (100, 3)]:
        nights.night(rows=[rows])
        assert nights.stands[0] == number
    assert nights.stands[1] == {100: "compiled", 1000: "library", 64: "library"}


def test_the_oldest_routes_go_as_traffic_moves_on(nights):
    nights.reach = 1
    for night in range(4):
        nights.night(rows=range(8 * night + 1, 8 * night + 9))
    assert sorted(nights.stands[1]) == list(range(25 - MOST_EARLIER_ROUTES, 33))


def test_eager_and_compiled_change_places_only_after_an_upgrade(nights):
    nights.kernels["library"] = lambda rows, columns: 50 if rows == 8 else 500
    nights.night(rows=(8, 512))
    nights.compiled = 200
    nights.night(rows=(8, 512))
    assert nights.stands == (1, {8: "library", 512: "compiled"})
    nights.upgrade()
    nights.night(rows=(8, 512))
    assert nights.stands == (2, {8: "library", 512: "eager"})

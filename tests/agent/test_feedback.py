import pytest

from warpsmith.agent.feedback import feedback_text
from warpsmith.evaluators.profile import Counters, Kernel

PLAIN = {"name": "mine", "op": "", "time": 50, "blocks": 1000, "threads": 128, "registers": 64}


def bottleneck(history, candidate):
    return feedback_text(history, candidate).partition("Bottleneck: ")[2]


def test_feedback_has_the_times_and_resources_of_the_best_configuration(story):
    history = story()
    kernel = Kernel(**PLAIN, shared_bytes=32768, spilled_bytes=0, occupancy=0.5)
    history.tried("k", 80, config={"block": 1}, error=0.25)
    history.tried("k", 50, config={"block": 2}, stage="tune", kernels=[kernel])
    candidate = history.tried("k", config={"block": 3}, stage="tune", verdict="crashed")
    text = feedback_text(history, candidate)
    for part in (
        "25% of the tolerance",
        "50.0 µs with block=2, against the baseline's 100 µs and a floor of 10.0 µs",
        "600 GB/s",
        "1000 blocks of 128 threads, 64 registers, 0 bytes spilled, 32 KiB of shared memory",
        "occupancy up to 50%",
        "80.0 µs with block=1",
        "crashed with block=3. a reason for k",
    ):
        assert part in text
    assert len(text.splitlines()) <= 6


@pytest.mark.parametrize(
    ("time", "kernels", "words"),
    [
        (10.5, [{"time": 10.5}], "It is at the floor"),
        (50, [{"time": 20, "launches": 9}], "idle for 60%"),
        (50, [{"time": 45, "op": "aten::mm"}, {"time": 5}], "90% of the time is in PyTorch"),
        (
            50,
            [{"time": 20}, {"time": 15}, {"time": 15}],
            "60% of the time is in other passes than mine",
        ),
        (50, [{"spilled_bytes": 400}], "mine spills 400 bytes"),
        (50, [{"blocks": 16}], "only 16 blocks for 100"),
        (50, [{"blocks": 110}], "idles up to 45%"),
        (50, [{"occupancy": 0.12}], "12% occupancy"),
        (50, [{}], "The time is in mine"),
    ],
)
def test_the_bottleneck_is_named_without_counters(story, time, kernels, words):
    history = story()
    candidate = history.tried("k", time, kernels=[Kernel(**PLAIN | each) for each in kernels])
    assert words in bottleneck(history, candidate).splitlines()[0]


@pytest.mark.parametrize(
    ("counters", "words"),
    [
        ({"dram": 0.9, "l2": 0.8}, "bound by DRAM, at 90%"),
        ({"tensor": 0.7, "l2": 0.8}, "bound by the tensor cores"),
        ({"dram": 0.2, "l2": 0.85}, "bound by L2"),
        ({"dram": 0.67, "l2": 0.79}, "keeps no unit busy"),
        ({"l1": 0.85, "bank_conflicts": 0.5}, "50% of the shared-memory accesses"),
        ({"issue": 0.8}, "number of instructions"),
        ({"dram": 0.3, "stall": "long_scoreboard"}, "wait for global loads"),
        ({"dram": 0.3, "store_efficiency": 0.125}, "stores of mine use 12%"),
    ],
)
def test_counters_sharpen_it(story, counters, words):
    history = story()
    history.tried("k", 50, kernels=[Kernel(**PLAIN)])
    counted = Kernel(name="mine", op="", time=70, counters=Counters(**counters))
    assert words in bottleneck(history, history.tried("k", stage="profile", kernels=[counted]))


def test_neither_another_product_nor_its_stores_are_blamed_on_a_busy_product(story):
    history, busy = story(), Counters(tensor=0.8, store_efficiency=0.5)
    kernels = [Kernel(**PLAIN | {"name": name, "time": 25}, counters=busy) for name in "ab"]
    history.tried("k", 50, kernels=kernels)
    [line] = (
        bottleneck(history, history.tried("k", stage="profile", kernels=kernels))
        .strip()
        .splitlines()
    )
    assert "bound by the tensor cores" in line


def test_a_kernel_at_the_measured_rate_is_told_so(story):
    history = story(work={"product": 1})
    candidate = history.tried("k", 21, kernels=[Kernel(**PLAIN | {"time": 21})])
    assert "at the device's measured rate" in bottleneck(history, candidate)


def test_a_cpus_profile_is_scaled_to_the_time_that_was_measured(story):
    history = story(device={"type": "cpu"})
    kernels = [Kernel(name="own code", op="", time=300), Kernel(name="mm", op="aten::mm", time=100)]
    text = feedback_text(history, history.tried("k", 40, kernels=kernels))
    assert "30.0 µs: own code" in text
    assert "10.0 µs: mm" in text

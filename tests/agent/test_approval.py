"""A model's new code reaches a release through a person, and by no other road."""

import json

import pytest

from tests.agent.nights import code
from warpsmith.agent.matching.adapter import HEADING
from warpsmith.agent.publisher import Publisher
from warpsmith.context.variant import Variant
from warpsmith.errors import Conflict
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.storage.approvals import approve, decline, find_approval
from warpsmith.storage.events import events_of
from warpsmith.storage.queries import find_run
from warpsmith.storage.rollback import roll_back
from warpsmith.storage.trust import new_code_among


@pytest.fixture
def night(nights):
    nights.kernels |= {"fast": 30, "alike": 29, "faster": 15, "slow": 40, "barely": 48}
    return lambda *replies, **more: nights.night(*replies, needs_approval=True, **more)


@pytest.mark.parametrize("batch", [None, "rows"])
def test_the_librarys_winner_is_released_and_the_models_waits(nights, night, database, batch):
    nights.context = read_target("softmax", Variant(batch_invariant=batch))
    run = night("fast")
    assert (nights.stands, nights.approvals) == ((1, {8: "library"}), [("waiting", "fast")])
    assert (run.approval, run.speedup) == (1, pytest.approx(100 / 30))
    assert "waits in approval 1: 3.33×" in events_of(database, run.job)[-1].text
    assert approve(database, 1, "someone").release == 2
    assert nights.stands == (2, {8: "fast"})
    assert (night().approval, nights.stands[0], len(nights.approvals)) == (None, 2, 1)


def test_the_output_says_that_a_winner_waits(night, warpsmith_here):
    night("fast")
    text = " ".join(warpsmith_here("show").stdout.split())
    assert "new code that waits in approval 1. Release 1 holds what needs none." in text
    assert json.loads(warpsmith_here("show", "--json").stdout)["approval"] == 1


def test_later_nights_start_from_it_and_do_not_ask_again(nights, night, database):
    night("fast")
    for replies, rows in [((), [8]), (("slow", "alike"), [8]), ((), [512])]:
        run = night(*replies, rows=rows)
        assert (run.approval, nights.approvals) == (1, [("waiting", "fast")])
    assert [each.name for each in find_approval(database, 1).candidates] == ["reply_1"]
    assert nights.stands == (2, {8: "library", 512: "library"})
    approve(database, 1, "someone")
    assert nights.stands == (3, {8: "fast", 512: "fast"})


def test_a_better_one_supersedes_it_and_keeps_what_it_does_not_beat(nights, night):
    night("fast", rows=(8, 512))
    nights.kernels["faster"] = lambda rows, columns: 15 if rows == 8 else 80
    night("faster", rows=[8])
    assert nights.approvals == [("superseded", "fast"), ("waiting", "fast", "faster")]


@pytest.mark.parametrize(("time", "runs"), [(50, "library"), (200, "compiled")])
def test_once_approved_it_does_not_serve_where_it_was_seen_to_lose(
    nights, night, database, time, runs
):
    nights.kernels["library"] = lambda rows, columns: time if rows == 20 else 50
    nights.kernels["fast"] = lambda rows, columns: 300 if rows == 20 else 30
    night(rows=[16])
    night("fast", rows=[16])
    night(rows=[20])
    approve(database, 1, "someone")
    assert nights.stands[1] == {16: "fast", 20: runs}


def test_a_gain_within_the_noise_is_not_worth_asking(nights, night):
    assert (night("barely").speedup, nights.approvals) == (2, [])


def test_a_waiting_kernel_that_fails_after_an_upgrade_waits_no_longer(nights, night):
    night("fast", rows=[512])
    nights.upgrade()
    nights.kernels["fast"] = lambda rows, columns: "crashed" if rows == 512 else 500
    night()
    assert nights.approvals == [("superseded", "fast")]


def test_a_withdrawal_does_not_wait(nights, night):
    night()
    nights.kernels["library"] = "crashed"
    night("fast")
    assert (nights.stands, nights.approvals) == ((2, {8: "compiled"}), [("waiting", "fast")])


def test_declined_code_is_not_offered_again(nights, night, database):
    first = night("fast")
    decline(database, 1, "someone")
    nights.resume(first)
    night(f"```python\n# In other words.\n{code('fast')}```", "slow")
    assert "Skipped reply_1, which someone declined in approval 1." in nights.notes
    assert nights.approvals == [("declined", "fast"), ("waiting", "slow")]
    nights.night("fast")
    assert nights.stands == (1, {8: "library"})


def test_a_cancel_releases_none_of_it(nights, night):
    nights.kernels["last"] = KeyboardInterrupt()
    assert night("fast", "last").status == "interrupted"
    assert (nights.stands, nights.approvals) == ((1, {8: "library"}), [("waiting", "fast")])


def test_nor_does_a_resume_after_a_kill_under_another_plan(nights, night, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(Publisher, "publish", lambda _: None)
        run = night("fast")
    assert nights.stands == (0, {})
    plan = run.plan.model_copy(update={"needs_approval": False})
    nights.resume(run.model_copy(update={"plan": plan}))
    assert (nights.stands, nights.approvals) == ((1, {8: "library"}), [("waiting", "fast")])


def test_nor_does_a_run_that_needs_no_approval(nights, night, context_file):
    mine, other = (read_target(context_file(name=name)) for name in ("mine", "other"))
    nights.context = mine
    night("fast")
    for nights.context in (mine, other):
        assert (nights.night().candidates, nights.stands) == (0, (0, {}))


def test_code_that_poses_as_an_adapter_waits_too_and_bars_nothing(nights, night, database):
    posing = f"{library_kernels('softmax')['cpp'].source}\n{HEADING} softmax.\n{code('fast')}"
    night(f"````python\n{posing}````")
    assert nights.approvals == [("waiting", "fast")]
    decline(database, 1, "someone")
    assert night().speedup == 2


def test_the_origin_of_a_candidate_vouches_for_nothing(nights, night, database):
    night("fast")
    released = nights.release.routes[0].entry.candidate
    for origin, parent in [("release", None), ("release", "0" * 16), ("model", released.digest)]:
        candidate = Candidate(name="k", source=code("fast"), origin=origin, parent=parent)
        assert new_code_among(database, "softmax", [candidate]) == {code("fast")}


def test_what_was_approved_may_be_borrowed_behind_an_adapter(nights, night, database, context_file):
    nights.context = read_target(context_file("return x.tanh(), x.sin()"))
    night("fast")
    approve(database, 1, "someone")
    nights.context = read_target(context_file("return x.sin(), x.tanh()", name="other"))
    night()
    assert HEADING in nights.release.routes[0].entry.candidate.source
    assert nights.approvals == [("approved", "fast")]


def test_what_a_release_has_overtaken_waits_no_longer(nights, night, database):
    first = night("fast")
    nights.night("faster")
    with pytest.raises(Conflict, match="release 2 has come since"):
        approve(database, 1, "someone")
    night()
    assert nights.approvals == [("superseded", "fast")]
    assert find_run(database, first.id).approval is None


def test_approved_code_that_was_rolled_back_is_not_offered_again(nights, night, database):
    first = night("fast")
    approve(database, 1, "someone")
    roll_back(database, "softmax")
    nights.resume(first)
    night("fast")
    assert (nights.stands, nights.approvals) == ((1, {8: "library"}), [("approved", "fast")])

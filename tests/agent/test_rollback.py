"""A winner that was rolled back never returns by itself. The runs have made-up times."""

import pytest

from warpsmith.agent import publisher
from warpsmith.agent.feedback import feedback_text
from warpsmith.agent.finals import finalists
from warpsmith.agent.library import library_proposals
from warpsmith.agent.trials import Trials
from warpsmith.context.variant import Variant
from warpsmith.evaluators.evaluation import Entry, Evaluation, Lead, Timing
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import current_release, find_run
from warpsmith.storage.rollback import roll_back
from warpsmith.workers.workers import open_workers

A, B, C = (Candidate(name=n, source=f"run = {n}\n", origin="model") for n in "abc")
SOFTMAX = library_kernels("softmax")["triton"]


class Notes(list):
    note = list.append

    def judged(self, attempt): ...


class Played:
    """A run whose verdicts are given, and whose choices are the search's own."""

    def __init__(self, workers, database, run):
        self.notes, self.run, self.database = Notes(), run, database
        self.trials = Trials(workers, Journal(database, run), self.notes)
        self.history = self.trials.history
        self.trials._confirm = self._confirmed

    def timed(self, candidate, *times, **config):
        timings = [Timing(time=t, mean=t, device=t, wall=t) for t in map(float, times)]
        stage = "tune" if self.history.of(candidate) else "examine"
        fields = {"verdict": "correct", "reason": "", "config": config, "timings": timings}
        self.trials._record(candidate, Evaluation(stage=stage, **fields))
        return self

    def _confirmed(self, entry, workloads, *_, **__):
        [timed] = [a for a in self.history.ranking(0) if a.entry == entry]
        leads = [
            Lead(
                workload=n,
                baseline=self.history.baselines[n],
                time=timed.evaluation.timings[n].time,
                lower_bound=99 / timed.evaluation.timings[n].time,
                evidence="clock",
                wall=1,
                baseline_wall=1,
                ranges=dict.fromkeys(self.history.task.workloads[n].sizes, (1, 2)),
            )
            for n in workloads
        ]
        fields = {"verdict": "correct", "reason": "", "config": entry.config, "leads": leads}
        return Evaluation(stage="confirm", **fields)

    def ended(self):
        self.trials.confirm_leaders()
        return self.released()

    def released(self):
        """What stands on each workload."""
        self.trials.release()
        context, kind = self.history.task.context, self.history.device.kind
        release = current_release(self.database, context.name, kind)
        return release and [
            "".join(map(str, [r.entry.candidate.name, *r.entry.config.values()]))
            if r.entry
            else r.runs
            for r in release.routes
        ]

    def proposed(self):
        self.trials.follow_rollbacks()
        entries = library_proposals(self.history, self.database, self.notes.note)
        return [entry.candidate.source for entry in entries]


@pytest.fixture(scope="module")
def workers():
    with open_workers("cpu", one_is_enough=True) as workers:
        yield workers


@pytest.fixture
def play(workers, database, story):
    def start(run=None, workloads=1, context=None, own=None, **more):
        if run is None:
            history = story(workloads, **more)
            task = history.task.model_copy(update={"context": context or history.task.context})
            run = add_run(database, "optimize", task, history.device, Plan(own=own))
            Journal(database, run).set_survey(history.survey)
        return Played(workers, database, run)

    return start


def test_the_library_skips_it_and_says_so_until_it_is_restored(play, database):
    play().timed(SOFTMAX, 10).ended()
    roll_back(database, "softmax")
    search = play()
    assert search.proposed() == [library_kernels("softmax")["cuda"].source]
    assert search.notes == [
        "Skipped softmax_triton, which was rolled back with release 1. "
        "`warpsmith rollback softmax --to 1` restores that."
    ]
    roll_back(database, "softmax", to=1)
    assert SOFTMAX.source in search.proposed()


def test_another_kind_of_device_may_still_use_it(play, database):
    play().timed(A, 10).ended()
    roll_back(database, "softmax")
    assert play(device={"kind": "Another GPU"}).timed(A, 10).ended() == ["a"]


def test_the_next_best_wins_over_any_configuration_or_spelling_of_it(play, database):
    play().timed(A, 10, n=1).ended()
    roll_back(database, "softmax")
    twin = A.model_copy(update={"name": "twin", "source": f"# new\n{A.source}"})
    search = play().timed(twin, 10, n=1).timed(twin, 11, n=2).timed(B, 30)
    assert search.ended() == ["b"]
    assert [note.partition(",")[0] for note in search.notes] == ["Skipped twin"]
    assert "rolled this kernel back" in feedback_text(search.history, twin)


def test_a_kernel_that_still_stands_loses_only_that_configuration(play, database):
    play().timed(A, 30, n=1).ended()
    assert play().timed(A, 30, n=1).timed(A, 10, n=2).ended() == ["a2"]
    roll_back(database, "softmax")
    search = play().timed(A, 30, n=1).timed(A, 10, n=2).timed(A, 20, n=3)
    assert search.ended() == ["a3"]
    assert "Skipped a configuration of a" in search.notes[0]


def test_an_entry_that_stands_on_one_workload_does_not_return_on_another(play, database):
    assert play(workloads=2).timed(A, 10, 200).ended() == ["a", "compiled"]
    assert play(workloads=2).timed(A, 10, 10).ended() == ["a", "a"]
    roll_back(database, "softmax")
    assert play(workloads=2).timed(A, 10, 10).timed(B, 20, 20).ended() == ["a", "b"]


def test_a_route_that_the_withdrawn_release_only_kept_may_win_again(play, database):
    play(workloads=2).timed(A, 10, 200).ended()
    play(workloads=2).timed(A, 10, 200).timed(B, 200, 10).ended()
    roll_back(database, "softmax")
    assert play(workloads=2).timed(A, 10, 200).timed(C, 5, 50).ended() == ["c", "c"]
    assert play(workloads=2).timed(A, 1, 200).timed(B, 1, 1).ended() == ["a", "c"]


def test_a_resumed_run_releases_the_lead_that_had_lost_to_it(play, database):
    first = play().timed(A, 10)
    first.trials.confirm_leaders()
    first.timed(B, 20)
    first.trials._record(B, first._confirmed(Entry(candidate=B, config={}), [0]))
    assert first.ended() == ["a"]
    roll_back(database, "softmax")
    assert find_run(database, first.run).is_rolled_back
    assert play(first.run).ended() == ["b"]
    assert find_run(database, first.run).speedup == pytest.approx(5)
    roll_back(database, "softmax", to=1)
    assert play(first.run).ended() == ["a"]


def test_a_run_that_is_going_does_not_release_it_again(play, database):
    search = play().timed(A, 10)
    search.ended()
    roll_back(database, "softmax")
    assert (search.released(), finalists(search.history)) == (None, {})


def test_a_rollback_while_a_release_is_made_leaves_none_of_its_routes(play, database, monkeypatch):
    play(workloads=2).timed(A, 10, 10).ended()
    next_routes, rollbacks = publisher.next_routes, ["softmax"]

    def overtaken(*arguments):
        while rollbacks:
            roll_back(database, rollbacks.pop())
        return next_routes(*arguments)

    monkeypatch.setattr(publisher, "next_routes", overtaken)
    assert play().timed(B, 5).ended() == ["b"]


def test_it_is_not_borrowed_back_from_another_context(play, database, context_file):
    mine, other = (read_target(context_file(name=name)) for name in ("mine", "other"))
    kernel = A.model_copy(update={"source": "def run(x):\n    return x.tanh()\n"})
    for context in (mine, other):
        play(context=context).timed(kernel, 10).ended()
    roll_back(database, "mine")
    assert play(context=mine).proposed() == []
    assert play(context=read_target(context_file(name="third"))).proposed() == [kernel.source]


def test_a_release_for_an_earlier_reference_does_not_vouch_for_it(play, database, context_file):
    old, new = (read_target(context_file(f"return x.{f}()")) for f in ("tanh", "sin"))
    for context in (old, new):
        play(context=context).timed(A, 10).ended()
    roll_back(database, "mine")
    assert play(context=new).timed(A, 10).timed(B, 20).ended() == ["b"]


def test_an_invariant_release_takes_the_next_best_kernel(play, database):
    context = read_target("softmax", Variant(batch_invariant="rows"))
    first = play(workloads=2, context=context).timed(A, 10, 10).timed(B, 20, 20)
    assert first.ended() == ["a", "a"]
    roll_back(database, context.name)
    assert play(first.run).ended() == ["b", "b"]


def test_the_users_own_kernel_stays_out_too(play, database):
    own = A.model_copy(update={"origin": "user"})
    first = play(own=own).timed(own, 10)
    first.trials._record(own, first._confirmed(Entry(candidate=own, config={}), [0]))
    assert first.ended() == ["a"]
    roll_back(database, "softmax")
    again = play(first.run)
    assert (again.ended(), len(again.notes)) == (None, 1)

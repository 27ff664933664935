"""Boils a candidate's evaluations down to a few lines that say what limits it."""

from dataclasses import dataclass

from warpsmith.agent.bottleneck import Sign, signs_in
from warpsmith.agent.history import History
from warpsmith.agent.reply import holds_code
from warpsmith.agent.syntax import idea
from warpsmith.evaluators.evaluation import Entry, Evaluation, Lead, Verdict
from warpsmith.evaluators.profile import Profile
from warpsmith.kernels.candidate import Candidate, Config
from warpsmith.storage.records import Attempt
from warpsmith.template import render

SHOWN_CONFIGS = 6
SHOWN_FAULTS = 2


@dataclass(frozen=True)
class Showing:
    """A candidate's best configuration on one workload."""

    workload: int
    config: Config
    time: float
    lead: Lead | None
    """If it was measured again."""
    others: list[tuple[Config, float]]
    profile: Profile
    signs: list[Sign]


@dataclass(frozen=True)
class Feedback:
    candidate: Candidate
    idea: str
    evaluation: Evaluation
    """The one that decides its verdict."""
    speedup: float | None
    showings: list[Showing]
    faults: list[Evaluation]
    """Of other configurations."""
    is_rolled_back: bool


def feedback_on(history: History, candidate: Candidate) -> Feedback:
    evaluation, speedup = history.decisive(candidate), history.speedup(candidate)
    evaluations = (attempt.evaluation for attempt in history.of(candidate))
    faults = [e for e in evaluations if e.verdict != Verdict.CORRECT and e is not evaluation]
    return Feedback(
        candidate=candidate,
        idea=idea(candidate.source) if holds_code(evaluation) else "",
        evaluation=evaluation,
        speedup=speedup,
        showings=[_showing(history, candidate, n) for n in history.by_weight] if speedup else [],
        faults=faults[:SHOWN_FAULTS],
        is_rolled_back=bool(history.bar_on(Entry(candidate=candidate))),
    )


def feedback_text(history: History, candidate: Candidate) -> str:
    feedback = feedback_on(history, candidate)
    return render("agent/prompts/feedback.md.jinja", feedback=feedback, history=history)


def _showing(history: History, candidate: Candidate, workload: int) -> Showing:
    assert history.survey is not None
    best, *others = history.ranking(workload, candidate)
    profile = _profile(history, best, workload)
    demand, timing = history.survey.studies[workload].demand, best.evaluation.timings[workload]
    return Showing(
        workload=workload,
        config=best.evaluation.config,
        time=history.time_of(best, workload),
        lead=history.lead_of(best, workload),
        others=[
            (a.evaluation.config, history.time_of(a, workload)) for a in others[:SHOWN_CONFIGS]
        ],
        profile=profile,
        signs=signs_in(profile, timing, demand, history.device),
    )


def _profile(history: History, timed: Attempt, workload: int) -> Profile:
    """With the counters of the same kernels, if they were read."""
    counters = {
        kernel.name: kernel.counters
        for attempt in history.of(timed.candidate)
        if attempt.evaluation.stage == "profile" and attempt.entry == timed.entry
        for profile in attempt.evaluation.profiles[workload : workload + 1]
        for kernel in profile.kernels
    }
    kernels = [
        k for each in timed.evaluation.profiles[workload : workload + 1] for k in each.kernels
    ]
    scale = 1.0
    if history.device.type == "cpu" and (total := sum(kernel.time for kernel in kernels)):
        # There the profiler and fresh pages slow the one call that it sees, often several times.
        scale = min(1.0, history.time_of(timed, workload) / total)
    return Profile(
        kernels=tuple(
            k.model_copy(update={"counters": counters.get(k.name), "time": scale * k.time})
            for k in kernels
        )
    )

"""One budget for all the parts of a model. It goes where the most is left to gain."""

from collections import Counter
from collections.abc import Iterator

from warpsmith.agent.budget import expected_usage
from warpsmith.agent.footing import Footing
from warpsmith.agent.gain import possible_gain
from warpsmith.agent.history import History
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Usage
from warpsmith.storage.queries import find_bench
from warpsmith.storage.records import Run

MAX_REQUESTS = 24  # by default; as for three ops


class Allotment:
    """It reads the database before each turn, so it goes on alike after a kill or a batch."""

    def __init__(self, database: Database, bench: int) -> None:
        self._database = database
        self._number = bench
        self._read()

    def turns(self) -> Iterator[Run]:
        """Each with the plan for its turn. It must be carried on before the next is taken."""
        for run in self._bench.runs:  # the library's kernels, and the replies that have come
            if run.status not in ("finished", "invalid") and (self._has_time or self._is_due(run)):
                yield self._granted(run, 0)
                self._read()
        plan, reserved, closed = self._bench.plan, Counter[int](), set[int]()
        while plan.model and self._has_time:
            left = plan.max_requests - sum(map(self._asked, self._bench.runs)) - reserved.total()
            claims = {
                # A part that has had requests, and is still far from its floor, resists.
                run.id: self._gain(run) / (plan.parallel + self._asked(run) + reserved[run.id])
                for run in self._bench.runs
                if run.status in ("finished", "waiting") and run.id not in closed
            }
            if left <= 0 or not any(claims.values()):
                return
            run = max(self._bench.runs, key=lambda run: claims.get(run.id, 0))
            requests, asked = min(plan.parallel, left), self._asked(run)
            if run.status == "waiting":  # it gets them once its batch has been answered
                reserved[run.id] += requests
                continue
            yield self._granted(run, requests)
            self._read()
            if self._asked(run) == asked:
                closed.add(run.id)

    def _read(self) -> None:
        self._bench = find_bench(self._database, self._number)
        self._histories = {run.id: History.load(self._database, run.id) for run in self._bench.runs}

    @property
    def _has_time(self) -> bool:
        most = self._bench.plan.max_seconds
        return most is None or sum(run.seconds for run in self._bench.runs) < most

    def _is_due(self, run: Run) -> bool:
        """Its release must be verified again after an upgrade, whatever is left of the budget."""
        footing = Footing.of(self._histories[run.id], self._database)
        kernels = (route for route in footing.released + footing.waiting if route.entry)
        return any(r.fault or r.verified_under != run.device.versions for r in kernels)

    def _asked(self, run: Run) -> int:
        return len(self._histories[run.id].asked)

    def _gain(self, run: Run) -> float:
        assert self._bench.capture is not None
        return possible_gain(self._bench.capture, run, self._histories[run.id])

    def _granted(self, run: Run, requests: int) -> Run:
        """It may use all that the others have left of the seconds, the tokens and the cost."""
        plan, others = self._bench.plan, [each for each in self._bench.runs if each.id != run.id]
        histories = [self._histories[each.id] for each in others]
        used = Usage.total([*(each.usage for each in others), *map(expected_usage, histories)])
        taken = {
            "max_seconds": sum(each.seconds for each in others),
            "max_total_tokens": used.tokens,
            "max_cost": used.cost or 0,
        }
        limits = {name: getattr(plan, name) for name in taken}
        changes = {k: max(0, most - taken[k]) for k, most in limits.items() if most is not None}
        changes["max_requests"] = self._asked(run) + requests
        if not changes["max_requests"]:
            changes |= dict.fromkeys(("model", "fallback_model", "batch"))
        return run.model_copy(update={"plan": plan.model_copy(update=changes)})

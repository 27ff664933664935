"""Something that can be run and timed: a live session in one configuration."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch

from warpsmith.errors import InfraError
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.evaluation import Failure, Timing
from warpsmith.evaluators.profile import Profile
from warpsmith.evaluators.session import Session
from warpsmith.kernels.candidate import Config


@dataclass(frozen=True)
class Contender:
    session: Session
    config: Config
    is_rival: bool = False
    """Part of the baseline. Its failures must not become the candidate's verdict."""

    def verify(self, cases: Iterable[Case]) -> float:
        """The largest error, as a share of the tolerance."""
        with self._blame():
            return max(map(partial(self.session.verify, config=self.config), cases), default=0.0)

    @contextmanager
    def holding(self, case: Case) -> Iterator[None]:
        with self._blame(), self.session.holding(case):
            yield

    def profile(self) -> Profile:
        return self.session.profile(self.config)

    def time(self, case: Case, calls: int, check: bool = False) -> Timing:
        with self._blame():
            return self.session.time(case, self.config, calls, check)

    def clock(
        self,
        case: Case,
        inputs: Sequence[torch.Tensor],
        into: Sequence[torch.Tensor],
        idle: bool = False,
    ) -> float:
        with self._blame():
            return self.session.clock(case, inputs, into, None if idle else self.config)

    @contextmanager
    def _blame(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if self.is_rival:
                raise rival_failed(self.session.candidate.name, failure) from None
            raise


def rival_failed(name: str, failure: Failure) -> InfraError:
    return InfraError(
        f"{name} failed while the candidate was measured against it. {failure.reason}"
    )

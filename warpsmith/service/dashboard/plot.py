"""A chart's geometry, in percent, so that it fits any width while its text keeps its size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MOST_TICKS = 6  # what fits across a phone
PADDING = 0.06  # of an axis, at each end, so that no mark lies on the frame


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    is_log: bool
    ticks: dict[float, str]

    @classmethod
    def log(cls, title: str, values: Iterable[float], write: Callable[[float], str]) -> "Axis":
        """It spans a factor of two at least, so that noise does not look like a trend."""
        logs = [math.log10(value) for value in values]
        middle, half = (min(logs) + max(logs)) / 2, max(max(logs) - min(logs), math.log10(2)) / 2
        low, high = (10 ** (middle + sign * half * (1 + 3 * PADDING)) for sign in (-1, 1))
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        for steps in ((1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = [t for d in decades for step in steps if low <= (t := step * 10.0**d) <= high]
            if len(ticks) <= MOST_TICKS:
                break
        ticks = ticks[:: math.ceil(len(ticks) / MOST_TICKS)]
        return cls(title, low, high, True, {tick: write(tick) for tick in ticks})

    @classmethod
    def counting(cls, title: str, first: int, last: int) -> "Axis":
        margin, steps = max((last - first) * PADDING / 2, 0.4), (1, 2, 5)
        sizes = (step * 10**power for power in range(10) for step in steps)
        size = next(each for each in sizes if (last - first) / each < MOST_TICKS)
        ticks = range(math.ceil(first / size) * size, last + 1, size)
        return cls(title, first - margin, last + margin, False, {n: str(n) for n in ticks})

    def at(self, value: float) -> float:
        low, high, place = (math.log(v) if self.is_log else v for v in (self.low, self.high, value))
        return round(100 * (place - low) / (high - low), 2)


class Mark(NamedTuple):
    series: str
    x: float
    y: float
    text: str


@dataclass
class Plot:
    summary: str
    """What a screen reader says in its place."""
    x: Axis
    y: Axis
    columns: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)
    """The same figures as a table."""
    lines: dict[str, str] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)

    def line(self, series: str, name: str, points: Iterable[tuple[float, float]]) -> None:
        self.lines[series] = " ".join("{},{}".format(*self._at(*point)) for point in points)
        self.legend[series] = name

    def level(self, series: str, name: str, y: float) -> None:
        self.line(series, name, [(self.x.low, y), (self.x.high, y)])

    def mark(self, series: str, name: str, x: float, y: float, text: str) -> None:
        self.marks.append(Mark(series, *self._at(x, y), text))
        self.legend[series] = name

    def _at(self, x: float, y: float) -> tuple[float, float]:
        return self.x.at(x), round(100 - self.y.at(y), 2)


def sparkline(values: Sequence[float]) -> list[tuple[float, float]]:
    """Its last point is at the right edge."""
    y, last = Axis.log("", values, str), max(len(values) - 1, 1)
    start = last - len(values) + 1
    return [(round(100 * n / last, 2), 100 - y.at(v)) for n, v in enumerate(values, start)]

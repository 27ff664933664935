"""What several runs of one program have in common: its axes, and the numbers that follow them."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, combinations_with_replacement

from warpsmith.context.axes import Axis, Sizes, sizes_in
from warpsmith.tracing.program import Program

MOST_FACTORS = 3  # as in batch * height * width

Column = tuple[int, ...]
"""One size or number, in each of the examples."""


@dataclass(frozen=True)
class Example:
    program: Program
    names: tuple[str, ...]
    """Of the program's inputs, as is `constant`."""
    constant: tuple[bool, ...]
    count: float = 1.0
    known: Mapping[str, int] = field(default_factory=dict)
    """Sizes that have a name already, such as the batch's."""


@dataclass(frozen=True)
class Formula:
    """`scale` times a sum of products of axes, plus `offset`."""

    terms: tuple[tuple[str, ...], ...] = ()
    scale: Fraction = Fraction(1)
    offset: int = 0

    def at(self, sizes: Sizes) -> Fraction:
        products = (math.prod(sizes[axis] for axis in term) for term in self.terms)
        return self.scale * sum(products) + self.offset

    def text(self, axes: Mapping[str, str]) -> str:
        if not self.terms:
            return str(self.offset)
        text = " + ".join(" * ".join(axes[axis] for axis in term) for term in self.terms)
        text += f" * {self.scale.numerator}" * (self.scale.numerator != 1)
        text += f" // {self.scale.denominator}" * (self.scale.denominator != 1)
        text += f" {'+-'[self.offset < 0]} {abs(self.offset)}" * (self.offset != 0)
        return f"({text})" if " " in text else text


@dataclass(frozen=True)
class Pattern:
    examples: tuple[Example, ...]
    axes: tuple[tuple[Axis, ...], ...]
    """For each input. A size that never varied is a number."""
    formulas: tuple[Formula, ...]

    def sizes_of(self, program: Program) -> Sizes | None:
        """If that program is this pattern at some sizes."""
        if program.key != self.examples[0].program.key:
            return None
        sizes = sizes_in(self.axes, [x.shape for x in program.inputs])
        if sizes is None or tuple(each.at(sizes) for each in self.formulas) != program.numbers:
            return None
        return sizes


def patterns_of(examples: Sequence[Example]) -> list[Pattern]:
    """Layers whose weights differ in shape stay apart."""
    alike: dict[Hashable, list[Example]] = {}
    for each in examples:
        inputs = zip(each.program.inputs, each.constant, strict=True)
        weights = tuple(x.shape if is_constant else None for x, is_constant in inputs)
        alike.setdefault((each.program.key, each.program.mutated, weights), []).append(each)
    return [pattern for group in alike.values() for pattern in _generalized(group)]


def _generalized(examples: Sequence[Example]) -> Iterator[Pattern]:
    """Examples part where a number differs that no axis explains."""
    axes, columns = _axes(examples)
    formulas = []
    for column in zip(*(each.program.numbers for each in examples), strict=True):
        if (formula := _formula(column, columns)) is None:
            for number in dict.fromkeys(column):
                pairs = zip(examples, column, strict=True)
                yield from _generalized([each for each, its in pairs if its == number])
            return
        formulas.append(formula)
    yield Pattern(tuple(examples), axes, tuple(formulas))


def _axes(examples: Sequence[Example]) -> tuple[tuple[tuple[Axis, ...], ...], dict[str, Column]]:
    first = examples[0]
    shapes = zip(*([x.shape for x in each.program.inputs] for each in examples), strict=True)
    table: list[list[Column]] = [list(zip(*of_one, strict=True)) for of_one in shapes]
    names: dict[Column, str] = {}
    for name, columns in reversed(list(zip(first.names, table, strict=True))):
        names |= {column: f"{name}_{n}" for n, column in reversed(list(enumerate(columns)))}
    known = {tuple(each.known.get(k, 0) for each in examples): k for k in reversed([*first.known])}
    found: dict[Column, Axis] = {}
    named: dict[str, Column] = {}
    for column in sorted(names):
        wholes = (name for name, whole in named.items() if _ratio(column, whole).denominator == 1)
        if len(set(column)) == 1:
            found[column] = column[0]
        elif column not in known and (whole := next(wholes, None)):
            found[column] = f"{_ratio(column, named[whole])}*{whole}"
        else:
            found[column] = name = known.get(column) or names[column]
            named[name] = column
    return tuple(tuple(found[column] for column in columns) for columns in table), named


def _ratio(column: Column, other: Column) -> Fraction:
    """A half, which is no multiple, unless all examples agree on one."""
    ratios = set(map(Fraction, column, other))
    return ratios.pop() if len(ratios) == 1 else Fraction(1, 2)


def _formula(column: Column, axes: Mapping[str, Column]) -> Formula | None:
    if len(set(column)) == 1:
        return Formula(offset=column[0])
    every = [dict(zip(axes, sizes, strict=True)) for sizes in zip(*axes.values(), strict=True)]
    products = [
        Formula((term,))
        for factors in range(1, MOST_FACTORS + 1)
        for term in combinations_with_replacement(axes, factors)
    ]
    guesses = [*products, *(Formula(((a,), (b,))) for a, b in combinations(axes, 2))]
    guesses += [Formula(each.terms, scale=column[0] / each.at(every[0])) for each in products]
    guesses += [Formula(((axis,),), offset=column[0] - every[0][axis]) for axis in axes]
    return next((each for each in guesses if tuple(map(each.at, every)) == column), None)

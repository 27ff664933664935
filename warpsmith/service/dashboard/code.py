"""Source as lines of coloured pieces, and as a diff. The templates escape every piece."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby
from typing import Any, ClassVar, Literal, NamedTuple

from pygments.lexer import include
from pygments.lexers.c_cpp import CppLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String

LONGEST_COLOURED = 40_000  # characters, which take a lexer about a tenth of a second
MOST_LINES_COMPARED = 3000  # the matcher's time grows with their square
CONTEXT_LINES = 3

_COLOURS = {
    Comment.Preproc: "keyword",
    Comment.PreprocFile: "string",
    Comment: "comment",
    String.Doc: "comment",
    String: "string",
    Number: "number",
    Keyword: "keyword",
    Operator.Word: "keyword",
    Name.Function: "name",
    Name.Class: "name",
    Name.Decorator: "name",
}
_BLOCK = re.compile(r'(\w*""")(.*)(""")', re.DOTALL)
_NATIVE = re.compile(r'^[ \t]*(#include\b|extern "C"|__global__)', re.MULTILINE)
_LONG_BLANK = re.compile(r"\s{300}")  # a lexer's time grows with the square of its length


class _Statements(CppLexer):
    """Without the rules for functions, which can backtrack for minutes and hold the GIL."""

    tokens: ClassVar[Any] = {
        "root": [include("whitespace"), include("statements"), ("[{};]", Punctuation)]
    }


_PYTHON, _CPP = PythonLexer(), _Statements()

Piece = tuple[str, str]
"""A colour, which may be empty, and a text."""


class Line(NamedTuple):
    change: Literal["same", "added", "removed", "gap"]
    number: int
    """In the old source if it is removed. For a gap, how many lines it leaves out."""
    pieces: tuple[Piece, ...]

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.pieces)


@lru_cache(maxsize=64)
def lines_of(source: str) -> tuple[Line, ...]:
    """They end where Python's do, so that no code can hide at the end of a comment."""
    lines: list[list[Piece]] = [[]]
    for colour, text in _pieces(re.sub(r"\r\n?", "\n", source).removesuffix("\n") + "\n"):
        for position, part in enumerate(text.split("\n")):
            if position:
                lines.append([])
            if lines[-1] and lines[-1][-1][0] == colour:
                part = lines[-1].pop()[1] + part
            if part:
                lines[-1].append((colour, part))
    return tuple(Line("same", n, tuple(line)) for n, line in enumerate(lines[:-1], start=1))


def diff(old: str, new: str) -> list[Line]:
    """Empty if they are the same."""
    before, after = lines_of(old), lines_of(new)
    if max(len(before), len(after)) > MOST_LINES_COMPARED:
        groups = [[("replace", 0, len(before), 0, len(after))]] if old != new else []
    else:
        matcher = SequenceMatcher(None, [x.text for x in before], [x.text for x in after])
        groups = [[*group] for group in matcher.get_grouped_opcodes(CONTEXT_LINES)]
    lines, shown = [], 0
    for tag, old_start, old_end, start, end in (step for group in groups for step in group):
        if start > shown:
            lines.append(Line("gap", start - shown, ()))
        if tag == "equal":
            lines += after[start:end]
        else:
            lines += [line._replace(change="removed") for line in before[old_start:old_end]]
            lines += [line._replace(change="added") for line in after[start:end]]
        shown = end
    return [*lines, Line("gap", len(after) - shown, ())] if 0 < shown < len(after) else lines


def _pieces(source: str) -> Iterator[Piece]:
    """Most of a native kernel stands in a string, which is coloured as C++."""
    if len(source) > LONGEST_COLOURED or _LONG_BLANK.search(source):
        yield "", source
        return
    for colour, run in groupby(_coloured(_PYTHON, source), key=lambda piece: piece[0]):
        text = "".join(part for _, part in run)
        if colour == "string" and _NATIVE.search(text) and (block := _BLOCK.fullmatch(text)):
            yield from [(colour, block[1]), *_coloured(_CPP, block[2]), (colour, block[3])]
        else:
            yield colour, text


def _coloured(lexer: PythonLexer | CppLexer, text: str) -> Iterator[Piece]:
    for _, kind, part in lexer.get_tokens_unprocessed(text):
        yield _colour_of(kind), part


@lru_cache
def _colour_of(kind: tuple[str, ...]) -> str:
    return next((colour for each, colour in _COLOURS.items() if kind[: len(each)] == each), "")

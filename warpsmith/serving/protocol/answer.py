"""Turns one generation's tokens into text, as they come."""

import codecs
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from warpsmith.serving.messages import Token
from warpsmith.serving.protocol.vocabulary import Vocabulary

Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Scored(NamedTuple):
    """A token with log-probabilities, and its place in the answer's text."""

    token: Token
    is_first: bool
    start: int
    end: int


class Piece(NamedTuple):
    text: str
    scored: list[Scored]
    finish: str | None


class Stops:
    def __init__(self, strings: Sequence[str]) -> None:
        self.strings = strings
        self._beginnings = {each[:end] for each in strings for end in range(1, len(each))}

    def find(self, text: str) -> int | None:
        return min((text.find(each) for each in self.strings if each in text), default=None)

    def safe_length(self, text: str) -> int:
        """What follows may be the beginning of one."""
        return next((n for n in range(len(text)) if text[n:] in self._beginnings), len(text))


class Answer:
    """The pieces add up to the same answer, however many tokens come at a time."""

    def __init__(self, vocabulary: Vocabulary, stops: Stops, begins_a_text: bool) -> None:
        self.tokens = 0
        self._vocabulary, self._stops, self._is_first = vocabulary, stops, begins_a_text
        self._decode = Utf8Decoder("replace").decode
        self._length = 0
        self._held = ""
        self._scored: deque[Scored] = deque()

    def take(self, tokens: list[Token]) -> Piece:
        """Nothing may come after a piece that has a finish."""
        text, stops = "", self._stops
        for token in tokens:
            self._held += self._text_of(token)
            if stops.strings and (cut := stops.find(self._held)) is not None:
                length = self._length - len(self._held) + cut
                scored = [each for each in self._scored if each.start < length]
                return Piece(text + self._held[:cut], scored, "stop")
            if token.finish:
                return Piece(text + self._held, list(self._scored), token.finish)
            safe = stops.safe_length(self._held) if stops.strings else len(self._held)
            text, self._held = text + self._held[:safe], self._held[safe:]
        return Piece(text, self._released() if self._scored else [], None)

    def _text_of(self, token: Token) -> str:
        self.tokens += 1
        if token.finish == "stop":
            text = self._decode(b"", True)
            self._length += len(text)
            return text
        is_first, start = self._is_first, self._length
        text = self._decode(self._vocabulary.bytes_of(token.id, is_first), bool(token.finish))
        self._length += len(text)
        if is_first:
            self._is_first = not self._vocabulary.bytes_of(token.id, False)
        if token.logprob is not None:
            self._scored.append(Scored(token, is_first, start, self._length))
        return text

    def _released(self) -> list[Scored]:
        """A token waits for its text, or it would give away the beginning of a stop string."""
        length, waiting, released = self._length - len(self._held), self._scored, []
        while waiting and waiting[0].start < length and waiting[0].end <= length:
            released.append(waiting.popleft())
        return released

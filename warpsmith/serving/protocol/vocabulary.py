"""From text to tokens, and from each token to its bytes.

The stream decoder of `tokenizers` does not serve for the second: it raises when a stray byte
follows a character that came as bytes, it cannot give up an unfinished character at the end, and
it tells no token's bytes.
"""

import re
from functools import cache
from typing import Any

import jinja2
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from warpsmith.context.text import summary
from warpsmith.errors import BadInput
from warpsmith.serving.access import Refusal
from warpsmith.serving.settings import Settings

BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}
PART_OF_A_CHARACTER = re.compile("<0x([89A-F][0-9A-F])>")  # as SentencePiece writes one


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._backend = tokenizer, tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        added = self._backend.get_added_tokens_decoder()
        self.special: dict[int, str] = {n: t.content for n, t in added.items() if t.special}
        """These are no part of an answer's text."""
        self._decode = self._backend.decoder.decode if self._backend.decoder else " ".join
        self._is_by_bytes = self._decode(["Ã©"]).endswith("é")
        self._has_byte_tokens = self._decode(["<0xC3>", "<0xA9>"]) == "é"
        self.bytes_of = cache(self._bytes_of)

    def encode(self, text: str, most: int, is_chat: bool) -> list[int] | int:
        """Only their number if there are more than `most`. It leaves the GIL to the streams."""
        # A chat template has written the special tokens already.
        [encoding] = self._backend.encode_batch_fast([text], add_special_tokens=not is_chat)
        return len(encoding) if len(encoding) > most else list(encoding.ids)

    def render(self, messages: list[dict[str, str]]) -> str:
        if not self._tokenizer.chat_template:
            raise Refusal("This model has no chat template. Use /v1/completions.", param="messages")
        try:
            template = self._tokenizer.apply_chat_template
            return str(template(messages, tokenize=False, add_generation_prompt=True))
        except jinja2.TemplateError as error:
            message = f"The model's chat template refuses these messages: {error}"
            raise Refusal(message, param="messages") from None

    def _bytes_of(self, token: int, is_first: bool) -> bytes:
        """SentencePiece drops the space before the first word of a text."""
        piece = self._backend.id_to_token(token)
        if piece is None or token in self.special:  # a model may have more ids than its tokenizer
            return b""
        if self._is_by_bytes and all(letter in BYTE_OF_LETTER for letter in piece):
            return bytes(BYTE_OF_LETTER[letter] for letter in piece)
        if self._has_byte_tokens and (part := PART_OF_A_CHARACTER.fullmatch(piece)):
            return bytes.fromhex(part[1])
        before = [] if is_first else ["a"]
        return str(self._decode([*before, piece]))[len(before) :].encode()


class Numbers(Vocabulary):
    """For random weights that came with no tokenizer. An answer lists its ids."""

    def __init__(self) -> None:
        self.special = {}
        self.bytes_of = cache(self._bytes_of)

    def encode(self, text: str, most: int, is_chat: bool) -> list[int] | int:
        raise Refusal("This model has no tokenizer. Give token ids.", param="prompt")

    def render(self, messages: list[dict[str, str]]) -> str:
        message = "This model has no tokenizer. Give token ids to /v1/completions."
        raise Refusal(message, param="messages")

    def _bytes_of(self, token: int, is_first: bool) -> bytes:
        return b" %d" % token


def read_vocabulary(settings: Settings) -> Vocabulary:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            settings.model, trust_remote_code=False
        )
        # Where the files are missing, Transformers makes one that has only special tokens.
        if tokenizer.is_fast and len(tokenizer) > len(tokenizer.added_tokens_decoder):
            return Vocabulary(tokenizer)
        reason = "it has none that the tokenizers library reads"
    except (OSError, ValueError, ImportError) as error:
        reason = summary(error)
    if settings.random_weights:
        return Numbers()
    raise BadInput(
        f"Cannot load the tokenizer of {settings.model}: {reason}. "
        "Put its tokenizer.json beside the weights."
    )

"""A file of real prompts, as a few batches that stand for all of them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warpsmith.errors import BadInput, UnreadableFile

MOST_BYTES = 64 << 20
_FORMS = 'Each line must be a JSON string, or an object with a "prompt" or "messages".'

Tokens = list[int]


def read_prompts(path: Path, tokenizer: Any) -> list[Tokens]:
    """One on each line: as text, or in a `.jsonl` file, as JSON."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UnreadableFile(f"{path} is over {MOST_BYTES >> 20} MiB. Take a sample of it.")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UnreadableFile(f"{path} is not in UTF-8. Save it as that.") from None
    prompts = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            is_json = path.suffix.lower() == ".jsonl"
            prompt = _prompt_in(line, f"{path}, line {number}") if is_json else line
            prompts.append(_tokens(prompt, tokenizer))
    if not any(prompts):
        raise BadInput(f"{path} holds no prompt. Write one on each line.")
    return list(filter(None, prompts))


def _prompt_in(line: str, where: str) -> str | list[dict[str, str]]:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        raise BadInput(f"{where}: {error.msg}. {_FORMS}") from None
    match value:
        case str(text) | {"prompt": str(text)}:
            return text
        case {"messages": [_, *_] as messages} if all(map(_is_message, messages)):
            return list(messages)
    raise BadInput(f"{where} holds no prompt of plain text. {_FORMS}")


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and all(type(value.get(k)) is str for k in ("role", "content"))


def _tokens(prompt: str | list[dict[str, str]], tokenizer: Any) -> Tokens:
    if not isinstance(prompt, str) and tokenizer.chat_template:
        encoded = tokenizer.apply_chat_template(
            prompt, add_generation_prompt=True, return_dict=True
        )
    else:
        text = prompt if isinstance(prompt, str) else "\n".join(m["content"] for m in prompt)
        encoded = tokenizer(text)
    return list(encoded["input_ids"])


def typical_batches(
    prompts: Sequence[Tokens], batch: int, most: int
) -> list[tuple[list[Tokens], float]]:
    """With how many each stands for. A batch is as long as its longest prompt, like a padded one.

    Each stands for an equal part of all tokens, so that a few long prompts are not overlooked.
    """
    batches = [prompts[start : start + batch] for start in range(0, len(prompts), batch)]
    batches.sort(key=_length)
    total, before = sum(map(_length, batches)), 0
    parts: dict[int, list[Sequence[Tokens]]] = {}
    for each in batches:
        middle = before + _length(each) / 2
        parts.setdefault(int(most * middle / total), []).append(each)
        before += _length(each)
    typical = []
    for part in parts.values():
        mean = sum(map(_length, part)) / len(part)
        nearest = min(part, key=lambda each: abs(_length(each) - mean))
        rows = [_repeated(row, _length(nearest)) for row in _repeated(nearest, batch)]
        typical.append((rows, float(len(part))))
    return typical


def _length(batch: Sequence[Tokens]) -> int:
    return max(map(len, batch))


def _repeated(items: Sequence[Any], length: int) -> list[Any]:
    return [items[n % len(items)] for n in range(length)]

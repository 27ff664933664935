"""Which model to run, and on what."""

import re
from dataclasses import dataclass
from pathlib import Path

from warpsmith.context.capture import MANIFEST
from warpsmith.context.text import read_python

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_EXAMPLES = re.compile(r"^example_inputs\b", re.MULTILINE)
_CONTEXT = re.compile(r"^context\b", re.MULTILINE)


@dataclass(frozen=True)
class Traffic:
    """What is left empty takes a default that suits the kind of model."""

    batches: tuple[int, ...] = ()
    prompt_tokens: tuple[int, ...] = ()
    output_tokens: int | None = None
    prompts: Path | None = None


@dataclass(frozen=True)
class Subject:
    model: str
    """A name on the Hugging Face hub, a folder, or a Python file."""
    dtype: str | None = None
    random_weights: bool = False
    traffic: Traffic = Traffic()


def is_capture(target: str) -> bool:
    return (Path(target) / MANIFEST).exists()


def is_model(target: str) -> bool:
    """As opposed to an op. A mistyped path is no name on the hub."""
    path = Path(target)
    if path.suffix == ".py":
        text = read_python(path)
        return bool(_EXAMPLES.search(text)) and not _CONTEXT.search(text)
    if path.is_dir():
        return (path / "config.json").exists()
    is_path = path.suffix.lower() in (".json", ".jsonl") or path.parent.exists()
    return bool(_HUB_NAME.fullmatch(target)) and not is_path

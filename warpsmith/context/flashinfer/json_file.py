"""Reads JSON and JSON Lines, and points at the line or field that is at fault."""

import json
import unicodedata
from collections import Counter
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, model_validator

from warpsmith.errors import UnreadableFile

MAX_BYTES = 4 << 20  # some thousands of workloads
NEAR = 0.8  # "input" is that like "inputs", and none of the formats' other keys is

Model = TypeVar("Model", bound=BaseModel)


class Record(BaseModel, frozen=True):
    """The formats have keys that mean nothing here, so only a near miss is refused."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_misspelt_key(cls, value: Any) -> Any:
        if isinstance(value, dict):
            absent = [name for name in cls.model_fields if name not in value]
            for key in (key for key in value if key not in cls.model_fields):
                for meant in get_close_matches(key.lower(), absent, 1, NEAR):
                    raise ValueError(f'"{key}" would be ignored. Write "{meant}", or remove it.')
        return value


def composed(name: str) -> str:
    """An accent is one character on some systems and two on others."""
    return unicodedata.normalize("NFC", name)


def read_json(path: Path) -> Any:
    try:
        return json.loads(_text(path), object_pairs_hook=partial(_without_repeats, str(path)))
    except json.JSONDecodeError as error:
        raise UnreadableFile(
            f"{path}, line {error.lineno}: this is not JSON ({error.msg}: column {error.colno}). "
            "Fix that line."
        ) from None


def read_json_lines(path: Path) -> dict[str, Any]:
    """Each value by its place, as in `workload.jsonl, line 3`."""
    values = {}
    for number, line in enumerate(_text(path).split("\n"), 1):
        place = f"{path}, line {number}"
        try:
            if line.strip():
                values[place] = json.loads(line, object_pairs_hook=partial(_without_repeats, place))
        except json.JSONDecodeError as error:
            raise UnreadableFile(
                f"{place}: this is not JSON ({error.msg}: column {error.colno}). "
                "Write one whole object on each line."
            ) from None
    return values


def validated(model: type[Model], value: Any, place: object) -> Model:
    if not isinstance(value, dict):
        raise UnreadableFile(f"{place}: a {model.__name__.lower()} is one JSON object. Write one.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise UnreadableFile(f"{place}: {field} is missing. Add it.") from None
        if first["type"] == "value_error":  # one of our own, which has its cure
            where = f"{place}: {field}" if field else place
            raise UnreadableFile(f"{where}: {first['ctx']['error']}") from None
        given = json.dumps(first["input"], ensure_ascii=False)
        raise UnreadableFile(f"{place}: {field} is {given[:60]}. {first['msg']}.") from None


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableFile(f"{path} is over {MAX_BYTES >> 20} MiB. Cut it down.")
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise UnreadableFile(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _without_repeats(place: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(composed(key) for key, _ in pairs).items():
        if count > 1:
            raise UnreadableFile(f'{place}: "{key}" appears twice in one object. Keep one.')
    return {composed(key): value for key, value in pairs}

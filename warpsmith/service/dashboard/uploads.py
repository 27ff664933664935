"""The files of a job, from a form."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from starlette.datastructures import FormData, UploadFile

from warpsmith.errors import BadInput

_ENDINGS = (".py", ".json", ".jsonl")
_TARGET = re.compile(r"^(context\b|class Model\b)", re.MULTILINE)


async def files_in(form: FormData) -> dict[str, str]:
    """Those that were chosen, or else those that the form kept from its last try."""
    files = {}
    for field, upload in form.multi_items():
        if not (isinstance(upload, UploadFile) and (name := upload.filename)):
            continue
        is_hidden = any(part.startswith(".") for part in name.split("/")[1:])
        if field == "folder" and (is_hidden or not name.lower().endswith(_ENDINGS)):
            continue
        try:
            files[name] = (await upload.read()).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BadInput(f"{name} is not text. Save it as UTF-8.") from None
    return files or _kept(form.get("kept"))


def _kept(field: object) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        files = json.loads(str(field))
        if isinstance(files, dict) and all(isinstance(text, str) for text in files.values()):
            return files
    return {}


def file_named(typed: str, files: Mapping[str, str]) -> str:
    """Its folders may be left out."""
    found = [typed] if typed in files else [name for name in files if name.endswith(f"/{typed}")]
    if len(found) != 1:
        cause = "More than one file is" if found else "None of the files is"
        raise BadInput(f"{cause} called {typed}. Give its path as it is listed here.")
    return found[0]


def main_file(files: Mapping[str, str]) -> str:
    found = [
        n for n, text in files.items() if _TARGET.search(text) or n.endswith("definition.json")
    ]
    if len(found := found or list(files)) != 1:
        raise BadInput("Several of the files could be the target. Name the one to optimize.")
    return found[0]

"""What a job is asked to do. Nothing here runs the user's code."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, suggestion
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import op_names
from warpsmith.storage.plan import Plan
from warpsmith.value import Value

MOST_FILES = 300  # a context with all the neighbours that it may have
MOST_FILE_BYTES = 8 << 20  # of all of them together
LONGEST_FILE_NAME = 255  # in bytes, on Linux
LARGEST_NUMBER = 999_999_999  # that every database's integer holds
_FILE_ENDINGS = (".py", ".json", ".jsonl")


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("It must be one line of printable text")
    return text


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("It must be a URL that starts with http:// or https://")
    return text


Line = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_one_line)]
Count = Annotated[int, Field(ge=0, le=LARGEST_NUMBER)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Work(Value, frozen=True, use_attribute_docstrings=True):
    """The arguments of `warpsmith optimize`."""

    target: Line
    """A built-in op, one of the job's files, or a model that the workers can load."""
    device: Line | None = None
    """cpu, cuda, or words of a kind of GPU, such as H100."""
    dtype: Line | None = None
    workloads: Annotated[tuple[Line, ...], Field(max_length=1000)] = ()
    """Each like `tokens=8,hidden=4096`."""
    batch_invariant: Line | None = None
    own: Line | None = None
    """The one of the job's files that is the user's own kernel."""
    for_serving: bool = False
    timeout: Annotated[float, Field(ge=0.1, le=86400)] = 120
    needs_approval: bool = True
    """Whether new code from a model waits for a person before it is released."""

    model: Line | None = None
    fallback_model: Line | None = None
    parallel: Annotated[int, Field(ge=1, le=16)] | None = None
    max_tokens: Annotated[Count, Field(ge=1)] | None = None
    price: tuple[Amount, Amount] | None = None
    max_requests: Count | None = None
    max_seconds: Amount | None = None
    max_total_tokens: Count | None = None
    max_cost: Amount | None = None
    patience: Annotated[Count, Field(ge=1)] | None = None

    @property
    def variant(self) -> Variant:
        return Variant.parse(self.dtype, self.workloads, self.batch_invariant)

    def plan(self, own: Candidate | None = None) -> Plan:
        shared = set(Plan.model_fields) - {"own"}
        return Plan(own=own, **self.model_dump(include=shared, exclude_none=True))


class Submission(Work, frozen=True):
    files: Annotated[dict[Line, str], Field(max_length=MOST_FILES)] = {}
    """Their texts, by relative path: the target, what it imports, and the user's own kernel."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """The highest goes first."""
    webhook: Annotated[Line, AfterValidator(_url)] | None = None

    @property
    def work(self) -> Work:
        return Work(**self.model_dump(include=set(Work.model_fields)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            self.plan().check()
            _ = self.variant
        except BadInput as error:
            raise ValueError(str(error)) from None
        _check_files(self.files)
        if self.own and self.own not in self.files:
            raise ValueError(f"Your own kernel, {self.own}, is not among the files. Add it")
        is_a_file = self.target.lower().endswith(_FILE_ENDINGS)
        if is_a_file and self.target not in self.files:
            raise ValueError(f"The target, {self.target}, is not among the files. Add it")
        if not (is_a_file or "/" in self.target or self.target in op_names()):
            raise ValueError(
                f"There is no op named {self.target!r}.{suggestion(self.target, op_names())} "
                "A file's name ends in .py or .json, and a model's is like OWNER/NAME"
            )
        if self.for_serving and (is_a_file or self.target in op_names()):
            raise ValueError("--for-serving takes a model's name or folder as the target")
        return self


def _check_files(files: dict[str, str]) -> None:
    size = 0
    for name, text in files.items():
        parts = name.split("/")
        if any(p in ("", ".", "..") or len(p.encode()) > LONGEST_FILE_NAME for p in parts):
            raise ValueError(f"{name!r} cannot name a file. Give a path like ops/norm.py")
        if any(str(folder) in files for folder in PurePosixPath(name).parents):
            raise ValueError(f"A folder of {name!r} is also given as a file. Rename one")
        if re.search("[\0\ud800-\udfff]", text):
            raise ValueError(f"{name} is not text. Save it as UTF-8")
        size += len(text.encode())
    if size > MOST_FILE_BYTES:
        raise ValueError(f"A job's files may have {MOST_FILE_BYTES:,} bytes in all. Send fewer")

"""Reading the Python files that users hand in, and pointing at the line that failed."""

import re
import traceback
from importlib.util import decode_source
from pathlib import Path

from warpsmith.errors import UnreadableFile

MAX_BYTES = 1 << 20  # far above any kernel or context, and small enough to store and to send
_CODING_LINE = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


def read_python(path: Path) -> str:
    """Decoded as Python would, with plain newlines."""
    name = shown(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # a pipe has no size to ask for
    except OSError as error:
        raise UnreadableFile(f"Cannot read {name}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise UnreadableFile(
            f"{name} is over {MAX_BYTES >> 20} MiB, the limit for a Python file. "
            "Name a smaller one, or compute its tables in place of listing them."
        )
    if b"\0" in content:
        raise UnreadableFile(f"{name} is binary or UTF-16. Save it as UTF-8 text.")
    content = b"\n".join(content.splitlines()) + b"\n" * content.endswith((b"\n", b"\r"))
    try:
        text = decode_source(content)
    except (UnicodeError, SyntaxError, LookupError) as error:
        raise UnreadableFile(_undecodable(name, content)) from error
    # From here on it is stored, shown and written as UTF-8.
    return _CODING_LINE.sub(r"\1utf-8", text)


def _undecodable(name: str, content: bytes) -> str:
    plain = content.decode("utf-8-sig", errors="surrogateescape")
    if coding := _CODING_LINE.match(plain):
        line = coding[0].count("\n") + 1
        return (
            f"{name}, line {line}: the file cannot be read as {coding[0][coding.end(1) :]}. "
            "Save it as UTF-8, and remove that line."
        )
    line = re.split("[\udc80-\udcff]", plain)[0].count("\n") + 1
    return f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8."


def shown(path: Path | str) -> str:
    """A file's name may hold bytes that are no text, and that neither JSON nor a database takes."""
    return str(path).encode(errors="surrogateescape").decode(errors="replace")


def failing_line(error: BaseException, *filenames: str) -> str:
    """The innermost place in those files that the error passed through, as `name, line N`."""
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    ours = [f"{name}, line {line}" for name, line in places if name in filenames and line]
    return ours[-1] if ours else filenames[0]


def summary(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    return f"{type(error).__name__}: {message}" if message else type(error).__name__

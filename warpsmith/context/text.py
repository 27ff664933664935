"""Reading the Python files that users hand in, and pointing at the line that failed."""

import tokenize
import traceback
from pathlib import Path

from warpsmith.errors import UnreadableFile

MAX_BYTES = 1 << 20  # far above any kernel or context, and small enough to store and to send


def read_python(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableFile(f"{path} is over {MAX_BYTES >> 20} MiB. Name a Python file.")
        with tokenize.open(path) as file:
            return file.read()
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (UnicodeError, SyntaxError) as error:
        raise UnreadableFile(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def failing_line(error: BaseException, filename: str) -> str:
    """The innermost place in `filename` that the error passed through, as `name, line N`."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == filename]
    if isinstance(error, SyntaxError) and error.filename == filename:
        lines.append(error.lineno)
    return f"{filename}, line {lines[-1]}" if lines and lines[-1] else filename


def summary(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    return f"{type(error).__name__}: {message}" if message else type(error).__name__

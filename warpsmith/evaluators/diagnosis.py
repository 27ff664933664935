"""Turns an exception in a candidate's process into a verdict that names the candidate's line."""

import re

from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources, PTXASError

from warpsmith.context.text import failing_line, summary
from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.trace import ProfilerFailed
from warpsmith.kernels.compilers import CompilerNotFound
from warpsmith.kernels.toolchain import CompileError, NeedsGpu

FILENAME = "candidate.py"
SHOWN_COMPILER_LINES = 12


def diagnose(error: BaseException, source: str, loading: bool) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, ImportError) and (error.name or "").startswith("warpsmith"):
        return Failure(Verdict.REJECTED, "it imports warpsmith, which an exported file must not")
    if isinstance(error, CompilerNotFound | ProfilerFailed):
        return Failure(Verdict.INFRA_ERROR, str(error))
    if isinstance(error, NeedsGpu):
        return Failure(Verdict.REJECTED, f"{error}. It builds, and needs --device cuda to run")
    if isinstance(error, CompileError):
        return Failure(Verdict.BUILD_ERROR, _native_errors(error, source))
    if isinstance(error, CompilationError) and (reason := _triton_error(error, source)):
        return Failure(Verdict.BUILD_ERROR, reason)
    reason = f"{failing_line(error, FILENAME)}: {summary(error)}"
    if is_out_of_memory(error):
        return Failure(Verdict.OUT_OF_MEMORY, reason)
    building = loading or isinstance(error, CompilationError | OutOfResources | PTXASError)
    return Failure(Verdict.BUILD_ERROR if building else Verdict.CRASHED, reason)


def _lines_before(part: str, source: str) -> int | None:
    return source.count("\n", 0, source.index(part)) if part and part in source else None


def _native_errors(error: CompileError, source: str) -> str:
    lines = str(error).splitlines()
    first = next((n for n, line in enumerate(lines) if "error" in line), 0)
    text = "\n".join(lines[first : first + SHOWN_COMPILER_LINES])
    offset = _lines_before(error.source[:200], source)
    if offset is None:  # the source was put together from pieces
        return text
    return re.sub(
        r"kernel\.(?:cpp|cu)[:(](\d+)(?::\d+|\))?",
        lambda place: f"{FILENAME}, line {int(place[1]) + offset}",
        text,
    )


def _triton_error(error: BaseException, source: str) -> str | None:
    """The innermost line that is the candidate's, with the innermost complaint."""
    line, complaint = None, ""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, CompilationError):
            offset = _lines_before(cause.src or "", source)
            line = line if offset is None else offset + getattr(cause.node, "lineno", 1)
            complaint = cause.error_message or complaint
        else:
            complaint = summary(cause)
        cause = cause.__cause__
    if line is None:
        return None
    written = source.split("\n")[line - 1]  # splitlines() also counts a form feed
    return f"{FILENAME}, line {line}: {complaint}\n    {written.strip()}"

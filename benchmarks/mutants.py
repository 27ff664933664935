"""Makes one small mistake at a time in the library's kernels, and judges each result.

    python benchmarks/mutants.py cpu|cuda [LANGUAGE ...]

A mutant that passes is printed, to be read: it is either a hole, or the same function as before.
"""

import ast
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from warpsmith import Workload
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Entry, Task, Verdict
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target

MISTAKES = [
    (r" < ", " <= "),
    (r" <= ", " < "),
    (r" >= ", " > "),
    (r" == ", " != "),
    (r" \+ ", " - "),
    (r" - ", " + "),
    (r" \* ", " + "),
    (r" / ", " * "),
    (r" \+= ", " = "),
    (r"= 0\b", "= 1"),
    (r"-INFINITY|-FLT_MAX", "0"),
    (r"std::max", "std::min"),
    (r"\b(rest|count - i)(?=[,)])", "LANES"),
    (r"\b(?:double|float)(?= (?:total|squares|scale))", "_Float16"),
    (r"tl\.max(?=\(|imum)", "tl.min"),
    (r'-float\("inf"\)|LOWEST', "0.0"),
    (r", 0\.0\)", ", 1.0)"),
    (r"[\w +]+ < (?:hidden|vocab|columns)(?=,|\)$)", " True"),
    (r"tl\.float32", "tl.float16"),
]
_ONLY_SPEED = ("#pragma", "__builtin_prefetch")
OPS = ("cross_entropy", "rmsnorm", "softmax")  # these have kernels for both devices
ROWS = 4
TIMEOUTS = {"cpp": 6, "cuda": 20, "triton": 60}  # some mutants never end; the interpreter is slow


def kernel_lines(source: str) -> list[int]:
    """Those of the C++ source, or of the bodies of the Triton functions."""
    lines = source.split("\n")
    if 'SOURCE = r"""' in lines:
        start = lines.index('SOURCE = r"""') + 1
        return list(range(start, lines.index('"""', start)))
    kernels = [f for f in ast.parse(source).body if getattr(f, "decorator_list", None)]
    return [n for f in kernels for n in range(f.body[0].lineno - 1, f.end_lineno)]


def mutants(source: str) -> Iterator[tuple[str, str]]:
    """Each changed line, with the whole file around it."""
    lines = source.split("\n")
    for number in kernel_lines(source):
        code = lines[number] if "@triton" in source else lines[number].partition("//")[0]
        for pattern, mistake in () if code.strip().startswith(_ONLY_SPEED) else MISTAKES:
            for found in re.finditer(pattern, code):
                line = code[: found.start()] + mistake + code[found.end() :]
                yield line.strip(), "\n".join([*lines[:number], line, *lines[number + 1 :]])


def verdict_on(evaluator: Evaluator, task: Task, source: str) -> Verdict:
    """The last configuration is tried too, since it may run other kernels than the first."""
    candidate = Candidate(name="mutant", source=source, origin="user")
    first = evaluator.examine(task, Entry(candidate=candidate))
    if first.verdict != Verdict.CORRECT or len(first.configs) == 1:
        return first.verdict
    return evaluator.examine(task, Entry(candidate=candidate, config=first.configs[-1])).verdict


def main(device: DeviceType, languages: list[str]) -> None:
    with closing(Evaluator(device)) as evaluator:
        for language in languages or evaluator.device().languages:
            verdicts: Counter[str] = Counter()
            for op in (op for op in OPS if language in library_kernels(op)):
                context = read_target(op)
                (rows, _), *widths = context.load().workloads[-1].sizes.items()
                workload = Workload({rows: ROWS, **dict(widths)})
                task = Task(context=context, workloads=(workload,), timeout=TIMEOUTS[language])
                for line, source in mutants(library_kernels(op)[language].source):
                    verdict = verdict_on(evaluator, task, source)
                    verdicts[verdict.value] += 1
                    if verdict == Verdict.CORRECT:
                        print(f"{op} passes with: {line}", flush=True)
            print(language, dict(verdicts), flush=True)


if __name__ == "__main__":
    main("cuda" if sys.argv[1] == "cuda" else "cpu", sys.argv[2:])

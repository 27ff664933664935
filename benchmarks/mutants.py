"""Makes one small mistake at a time in the library's C++ kernels, and judges each result.

    python benchmarks/mutants.py [OP ...]

A mutant that passes is printed, to be read: it is either a hole, or the same function as before.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from warpsmith import Workload
from warpsmith.evaluators.evaluation import Entry, Task, Verdict
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, op_names, read_target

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
]
_ONLY_SPEED = ("#pragma", "__builtin_prefetch")


def mutants(source: str) -> Iterator[tuple[str, str]]:
    """Each changed line of C++, with the whole file around it."""
    lines = source.split("\n")
    start = lines.index('SOURCE = r"""') + 1
    for number in range(start, lines.index('"""', start)):
        code = lines[number].partition("//")[0]
        for pattern, mistake in () if code.strip().startswith(_ONLY_SPEED) else MISTAKES:
            for found in re.finditer(pattern, code):
                line = code[: found.start()] + mistake + code[found.end() :]
                yield line.strip(), "\n".join([*lines[:number], line, *lines[number + 1 :]])


def main(ops: list[str]) -> None:
    verdicts: Counter[str] = Counter()
    with closing(Evaluator("cpu")) as evaluator:
        for op in ops:
            context = read_target(op)
            sizes = dict(zip(context.load().axes, (4, 10000), strict=True))
            task = Task(context=context, workloads=(Workload(sizes),), timeout=10)
            for line, source in mutants(library_kernels(op)["cpp"].source):
                entry = Entry(candidate=Candidate(name=op, source=source, origin="user"))
                verdict = evaluator.examine(task, entry).verdict
                verdicts[verdict.value] += 1
                if verdict == Verdict.CORRECT:
                    print(f"{op} passes with: {line}", flush=True)
    print(dict(verdicts))


if __name__ == "__main__":
    main(sys.argv[1:] or op_names())

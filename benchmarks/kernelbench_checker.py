"""Gives an exported ModelNew to KernelBench's own checkers, and exits with 1 unless it passes.

    python benchmarks/kernelbench_checker.py KERNELBENCH PROBLEM.py MODEL_NEW.py

KERNELBENCH is your copy of the repository, with its requirements installed. Its evaluation needs a
GPU. A ModelNew could pass on Model's own forward(), so every call must also have run a kernel.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch


class Calls:
    """Counts the calls of the ModelNew that KernelBench loads and keeps to itself."""

    def __init__(self) -> None:
        self.of_the_model = 0
        self._names: dict[str, Any] = {}
        self._search = torch.nn.modules.module.register_module_forward_pre_hook(self._find)

    @property
    def of_kernels(self) -> int:
        return sum(self._names.get("kernel_calls", {}).values())

    def _find(self, module: torch.nn.Module, _: object) -> None:
        if type(module).__name__ == "ModelNew":
            self._search.remove()  # it would slow every layer of the timed reference
            self._names = type(module).forward.__globals__
            self._count()
            module.register_forward_pre_hook(self._count)

    def _count(self, *_: object) -> None:
        self.of_the_model += 1


def passes_statically(solution: str, backend: str, precision: str) -> bool:
    from kernelbench.kernel_static_checker import validate_kernel_static

    is_valid, errors, warnings = validate_kernel_static(solution, backend, precision)
    print(f"Static checker ({backend}): {'passed' if is_valid else 'FAILED'}")
    for level, messages in (("error", errors), ("warning", warnings)):
        for message in messages:
            print(f"  {level}: {message}")
    return is_valid


def passes_evaluation(
    problem: str, solution: str, backend: str, options: argparse.Namespace
) -> bool:
    from kernelbench.eval import eval_kernel_against_ref, get_torch_dtype_from_string

    calls = Calls()
    result = eval_kernel_against_ref(
        problem,
        solution,
        num_correct_trials=options.trials,
        num_perf_trials=100,
        measure_performance=not options.untimed,
        device=torch.cuda.current_device(),
        backend=backend,
        precision=get_torch_dtype_from_string(options.precision),
    )
    if result is None:
        print("Evaluation: FAILED to load it, and asks for another try")
        return False
    is_right = result.compiled and result.correctness
    is_right = is_right and "error_during_performance" not in result.metadata
    print(f"Evaluation: {'passed' if is_right else 'FAILED'}")
    for name, value in result.metadata.items():
        print(f"  {name}: {value}")
    if result.runtime > 0:
        ours, eager = result.runtime, result.ref_runtime
        print(f"  mean time: {ours:g} ms, against eager's {eager:g} ms ({eager / ours:.2f}x)")
    print(f"A kernel ran in {calls.of_kernels} of ModelNew's {calls.of_the_model} calls.")
    return is_right and 0 < calls.of_kernels == calls.of_the_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    for name in ("kernelbench", "problem", "model_new"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"], default="fp32")
    parser.add_argument("--trials", type=int, default=5, help="sets of inputs to compare on")
    parser.add_argument("--untimed", action="store_true", help="spares two more sets of inputs")
    parser.add_argument("--static-only", action="store_true", help="needs no GPU")
    options = parser.parse_args()
    package = options.kernelbench / "src" / "kernelbench"
    for path in (package / "eval.py", options.problem, options.model_new):
        if not path.is_file():
            parser.error(f"{path} does not exist")
    if options.trials < 1:
        parser.error("--trials must be 1 or more")
    if not (options.static_only or torch.cuda.is_available()):
        parser.error("KernelBench's evaluation needs a GPU. Add --static-only to go without it")
    sys.path.insert(0, str(package.parent))
    problem = options.problem.read_text(encoding="utf-8-sig")
    solution = options.model_new.read_text(encoding="utf-8-sig")
    backend = "triton" if "@triton.jit" in solution else "cuda"
    try:
        passed = passes_statically(solution, backend, options.precision)
        if not options.static_only:
            passed &= passes_evaluation(problem, solution, backend, options)
    except ModuleNotFoundError as error:
        parser.error(f"{error}. Install {options.kernelbench / 'requirements.txt'}")
    print("Passed." if passed else "Failed.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

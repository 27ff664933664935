"""Hands an exported solution to the schema of its format, and runs it beside the reference.

python benchmarks/solutions.py REPOSITORY DEFINITION.json SOLUTION.json [--workload SIZES]

REPOSITORY is your own copy of FlashInfer-Bench or of SOL-ExecBench.
"""

import argparse
import importlib
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from warpsmith.context.variant import Variant
from warpsmith.evaluators.answer import as_tensors
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.machine import describe_device, resolve_device_type
from warpsmith.kernels.catalog import read_target

SCHEMAS = {".": "flashinfer_bench.data", "src": "sol_execbench.core.data"}


def schema_in(repository: Path) -> ModuleType:
    """Without the packages above it, whose imports need a GPU's libraries."""
    for folder, name in SCHEMAS.items():
        parts = name.split(".")
        if repository.joinpath(folder, *parts).is_dir():
            for depth in range(1, len(parts)):
                package = ModuleType(".".join(parts[:depth]))
                package.__path__ = [str(repository.joinpath(folder, *parts[:depth]))]
                sys.modules[package.__name__] = package
            return importlib.import_module(name)
    sys.exit(f"{repository} is neither FlashInfer-Bench nor SOL-ExecBench.")


def main(repository: Path, definition_path: Path, solution_path: Path, sizes: list[str]) -> None:
    schema = schema_in(repository)
    definition = schema.Definition.model_validate_json(definition_path.read_bytes())
    solution = schema.Solution.model_validate_json(solution_path.read_bytes())
    if solution.definition != definition.name:
        sys.exit(f"It solves {solution.definition}, and not {definition.name}.")
    print(f"{schema.__name__}.Solution accepts {solution_path.name}")

    context = read_target(definition_path, Variant.parse(workloads=sizes))
    device = resolve_device_type(None)
    assert context.definition
    scalars = {name: values[0] for name, values in context.definition.scalars.items()}
    with TemporaryDirectory() as folder:  # from files, as their builders import it
        for file in solution.sources:
            Path(folder, file.path).write_text(file.content, encoding="utf-8")
        sys.path.insert(0, folder)
        entry, _, function = solution.spec.entry_point.partition("::")
        module = importlib.import_module(Path(entry).stem)
        for case in Exam(Task.of(context, device, 0), describe_device(device)).workloads:
            given = dict(zip(context.definition.tensors, case.inputs, strict=True))
            given |= {name: given[name].item() for name in context.definition.varying} | scalars
            result = vars(module)[function](*(given[name] for name in definition.inputs))
            case.check([*as_tensors(result), *(case.inputs[n] for n in case.mutated)])
            print(f"{case.occasion}, it is correct. Calls so far: {dict(module.kernel_calls)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("repository", "definition", "solution"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--workload", action="append", help="as for `warpsmith check`")
    main(*vars(parser.parse_args()).values())

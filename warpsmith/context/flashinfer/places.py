"""Where a definition and its workloads lie. Finding them needs no torch."""

from pathlib import Path

SOL_DEFINITION, SOL_WORKLOADS = "definition.json", "workload.jsonl"


def workload_file(definition: Path) -> Path:
    """Where the two formats keep it, whether it exists or not."""
    folder = definition.resolve().parent
    if definition.name == SOL_DEFINITION:
        return definition.with_name(SOL_WORKLOADS)
    return _mirrored(folder, "definitions", "workloads") / f"{definition.stem}.jsonl"


def definition_file(workloads: Path) -> Path:
    folder = workloads.resolve().parent
    if (folder / SOL_DEFINITION).exists():
        return workloads.with_name(SOL_DEFINITION)
    return _mirrored(folder, "workloads", "definitions") / f"{workloads.stem}.json"


def _mirrored(folder: Path, ours: str, theirs: str) -> Path:
    top = next((each for each in (folder, folder.parent) if each.name == ours), None)
    return top.with_name(theirs) / folder.relative_to(top) if top else folder

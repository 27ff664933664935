"""Writes the files of `warpsmith export`. Whatever it refuses, it refuses before the first."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Literal, NamedTuple

from warpsmith.errors import CannotExport, UnknownName, suggestion
from warpsmith.kernels import catalog
from warpsmith.shipping.companions import BENCHMARK_MARK, TEST_MARK, render_benchmark, render_test
from warpsmith.shipping.export import MARK, render_export
from warpsmith.shipping.model_new import MODEL_NEW_MARK, render_model_new
from warpsmith.shipping.package import PROJECT, earlier_package, render_package
from warpsmith.shipping.report import REPORT_MARK, render_report
from warpsmith.shipping.solution import render_solution
from warpsmith.storage.database import Database
from warpsmith.storage.records import Release
from warpsmith.storage.releases import releases_to_export
from warpsmith.value import Value

Kind = Literal["kernels", "test", "benchmark", "report", "model-new", "solution", "package"]


class Written(Value, frozen=True):
    name: str
    kind: Kind
    path: Path


class _Format(NamedTuple):
    filename: str
    """With the context's name, or that name as Python can import it."""
    mark: str
    render: Callable[[Sequence[Release]], str]


def export(
    database: Database,
    folder: Path,
    targets: Sequence[str] = (),
    extras: Collection[Kind] = (),
    package: str | None = None,
) -> list[Written]:
    """For each target, or for every context that has a release.

    The extras and the package of an earlier export are written again, or they would describe
    another release.
    """
    by_name: dict[str, list[Release]] = {}
    for release in releases_to_export(database):
        by_name.setdefault(release.context.name, []).append(release)
    names = dict.fromkeys(_released_name(target, by_name) for target in targets) or sorted(by_name)
    files: dict[Path, Written] = {}
    texts = {}
    try:
        for name in names:
            for kind, (filename, mark, render) in _formats(database).items():
                path = folder / filename.format(name=name, module=re.sub(r"\W", "_", name))
                is_earlier = path.is_file() and _first_source(path).startswith(mark)
                if not (is_earlier or kind in ("kernels", *extras)):
                    continue
                if path in files:
                    raise CannotExport(
                        f"{files[path].name} and {name} would both write {path}. "
                        "Export them into different folders."
                    )
                _require_replaceable(path, mark)
                files[path] = Written(name=name, kind=kind, path=path)
                texts[path] = render(by_name[name])
        if package is None and names:
            package = earlier_package(folder)
        if package is not None:
            texts |= _of_package(folder, package, {name: by_name[name] for name in names})
            files[folder / PROJECT] = Written(name=package, kind="package", path=folder / PROJECT)
        _write(texts)
    except OSError as error:
        raise CannotExport(
            f"Cannot write in {folder}: {error.strerror}. Name a writable folder."
        ) from error
    return list(files.values())


def _formats(database: Database) -> dict[Kind, _Format]:
    return {
        "kernels": _Format("{name}.py", MARK, render_export),
        "test": _Format("test_{module}.py", TEST_MARK, render_test),
        "benchmark": _Format("benchmark_{module}.py", BENCHMARK_MARK, render_benchmark),
        "report": _Format("{name}.md", REPORT_MARK, partial(render_report, database)),
        "model-new": _Format("{name}_model_new.py", MODEL_NEW_MARK, render_model_new),
        "solution": _Format("{name}.solution.json", MARK, render_solution),
    }


def _of_package(
    folder: Path, package: str, by_name: Mapping[str, Sequence[Release]]
) -> dict[Path, str]:
    if (earlier := earlier_package(folder)) not in (None, package):
        raise CannotExport(
            f"{folder} holds the package {earlier}. Keep that name, or name another folder."
        )
    texts = render_package(folder, package, by_name)
    for path in texts:
        _require_replaceable(path, MARK)
    return texts


def _require_replaceable(path: Path, mark: str) -> None:
    is_earlier = path.is_file() and _first_source(path).startswith(mark)
    if (path.exists() or path.is_symlink()) and not is_earlier:
        raise CannotExport(
            f"{path} exists, and is not an earlier export. Move it, or name another folder."
        )


def _first_source(path: Path) -> str:
    """JSON has no comments, so a solution's mark is that of the exported file in it."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.suffix != ".json":
        return text
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(text)["sources"][0]["content"])
    return ""


def _write(texts: Mapping[Path, str]) -> None:
    """A full disk leaves the earlier files, and a server that imports one never sees half of it."""
    drafts = {path: path.with_name(f".{token_hex(8)}.part") for path in texts}
    with ExitStack() as stack:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.callback(draft.unlink, missing_ok=True)
            draft.write_text(texts[path], encoding="utf-8")
        for path, draft in drafts.items():
            draft.replace(path)


def _released_name(target: str, releases: Mapping[str, list[Release]]) -> str:
    if not Path(target).is_file() and target in releases:
        return target
    if not Path(target).is_file() and target not in catalog.op_names():
        hint = suggestion(target, releases)
        raise UnknownName(f"{target!r} has no release.{hint} `warpsmith winners` lists them.")
    context = catalog.read_target(target)
    cure = f"Run `warpsmith optimize {shlex.quote(target)}` first."
    if context.name not in releases:
        raise UnknownName(f"{context.name} has no release yet. {cure}")
    if releases[context.name][-1].context.fingerprint != context.fingerprint:
        raise CannotExport(f"{target} has changed since its last release. {cure}")
    return context.name

"""Writes the files of `warpsmith export`: all of them, or none."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

from warpsmith.errors import CannotExport, UnknownName, suggestion
from warpsmith.kernels import catalog
from warpsmith.shipping.export import MARK, render_export
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_releases
from warpsmith.storage.records import Release
from warpsmith.value import Value

Kind = Literal["kernels", "test", "benchmark", "report", "model-new", "solution"]


class Written(Value, frozen=True):
    name: str
    kind: Kind
    path: Path


def export(
    database: Database, folder: Path, targets: Sequence[str] = (), extras: Collection[Kind] = ()
) -> list[Written]:
    """For each target, or for every context that has a release."""
    by_name: dict[str, list[Release]] = {}
    for release in current_releases(database):
        by_name.setdefault(release.context.name, []).append(release)
    names = [_released_name(target, by_name) for target in targets] or sorted(by_name)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = folder / f"{name}.py"
        if path.exists() and not path.read_bytes().startswith(MARK.encode()):
            raise CannotExport(f"{path} exists, and is not an earlier export.")
        path.write_text(render_export(by_name[name]), encoding="utf-8")
    return [Written(name=name, kind="kernels", path=folder / f"{name}.py") for name in names]


def _released_name(target: str, releases: Mapping[str, list[Release]]) -> str:
    if not Path(target).is_file() and target in releases:
        return target
    if not Path(target).is_file() and target not in catalog.op_names():
        hint = suggestion(target, releases)
        raise UnknownName(f"{target!r} has no release.{hint} `warpsmith winners` lists them.")
    context, cure = catalog.read_target(target), f"Run `warpsmith optimize {target}` first."
    if context.name not in releases:
        raise UnknownName(f"{context.name} has no release yet. {cure}")
    if releases[context.name][-1].context.fingerprint != context.fingerprint:
        raise CannotExport(f"{target} has changed since its last release. {cure}")
    return context.name

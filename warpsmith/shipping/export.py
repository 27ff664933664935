"""Writes releases as Python files that need only torch, and Triton or a compiler."""

import ast
import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from warpsmith.context import axes, layout, module
from warpsmith.errors import CannotExport, UnknownName, suggestion
from warpsmith.evaluators.ranges import only
from warpsmith.evaluators.rivals import COMPILE_MODES
from warpsmith.kernels import catalog, compilers, toolchain
from warpsmith.shipping import dispatch
from warpsmith.shipping.dispatch import Rule
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_releases
from warpsmith.storage.records import Release, Route
from warpsmith.template import render

MARK = "# Written by `warpsmith export`, which replaces this file. Edits would be lost."
_EMBEDDED = (module, axes, layout, compilers, toolchain, dispatch)


def export(database: Database, folder: Path, targets: Sequence[str] = ()) -> list[Path]:
    """Writes FOLDER/NAME.py for each target, or for every context that has a release."""
    by_name: dict[str, list[Release]] = {}
    for release in current_releases(database):
        by_name.setdefault(release.context.name, []).append(release)
    names = [_released_name(target, by_name) for target in targets] or sorted(by_name)
    paths = {name: folder / f"{name}.py" for name in names}
    try:
        for path in paths.values():
            if path.exists() and not path.read_bytes().startswith(MARK.encode()):
                raise CannotExport(
                    f"{path} exists, and is not an earlier export. Move it, or name another folder."
                )
        for name, path in paths.items():
            folder.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".py.part")
            draft.write_text(render_export(by_name[name]), encoding="utf-8")
            draft.replace(path)  # a server that imports it never sees half a file
    except OSError as error:
        raise CannotExport(
            f"Cannot write in {folder}: {error.strerror}. Name a writable folder."
        ) from error
    return list(paths.values())


def render_export(releases: Sequence[Release]) -> str:
    """One file for the releases of one name. Those of an outdated reference are left out."""
    context = releases[-1].context
    routes = [
        (release, route)
        for release in releases
        if release.context.fingerprint == context.fingerprint
        for route in release.routes
    ]
    sources = {_kernel_name(r): r.entry.candidate.source for _, r in routes if r.entry}
    included = {n: text for n, text in catalog.headers().items() if n in "".join(sources.values())}
    imports, runtime = _runtime()
    return render(
        "shipping/export.py.jinja",
        mark=MARK,
        context=context,
        imports=imports,
        runtime=runtime,
        reference=readable_literal(context.reference),
        sources={name: readable_literal(source) for name, source in sources.items()},
        headers={name: readable_literal(text) for name, text in included.items()},
        rules=[(_comment(release, route), _rule(release, route)) for release, route in routes],
    )


def readable_literal(text: str) -> str:
    """A string literal that keeps the text's lines."""
    escaped = "".join(c if c == "\n" or c in "'\"" else repr(c)[1:-1] for c in text)
    return "'''\\\n" + re.sub(r"'(?=''|'?\Z)", r"\\'", escaped) + "'''"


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


def _kernel_name(route: Route) -> str:
    if route.entry is None:
        return route.runs
    candidate = route.entry.candidate
    return f"{re.sub(r'[^A-Za-z0-9]', '_', candidate.name)}_{candidate.digest[:8]}"


def _rule(release: Release, route: Route) -> Rule:
    config = route.entry.config if route.entry else None
    if route.runs == "compiled":
        config = {"mode": COMPILE_MODES[release.device.type]}
    return Rule(
        device=release.device.kind,
        workload=dict(route.workload.sizes),
        ranges=(route.lead and route.lead.ranges) or only(route.workload.sizes),
        kernel=_kernel_name(route),
        config=config or {},
        contiguous=route.lead.contiguous if route.lead else (),
    )


def _comment(release: Release, route: Route) -> str:
    start = f"Release {release.number}, with torch {release.device.versions['torch']}"
    if route.lead is None:
        return f"{start}: nothing beat PyTorch here."
    return f"{start}: {route.lead.time:.1f} us, against {route.lead.baseline.best:.1f}."


def _runtime() -> tuple[str, str]:
    """The imports and the code of the embedded modules."""
    plain: set[str] = set()
    named: dict[str, set[str]] = {}
    bodies = []
    for embedded in _EMBEDDED:
        text = inspect.getsource(embedded)
        imports = [s for s in ast.parse(text).body if isinstance(s, ast.Import | ast.ImportFrom)]
        for statement in imports:
            names = {alias.name for alias in statement.names}
            if isinstance(statement, ast.Import):
                plain |= names
            elif not str(statement.module).startswith("warpsmith"):
                named.setdefault(str(statement.module), set()).update(names)
        bodies.append("\n".join(text.split("\n")[imports[-1].end_lineno :]).strip())
    lines = [f"import {name}" for name in sorted(plain)]
    lines += [f"from {name} import {', '.join(sorted(named[name]))}" for name in sorted(named)]
    return "\n".join(lines), "\n\n\n".join(bodies)

"""Renders releases as a Python file that needs only torch, and Triton or a compiler."""

import re
from collections.abc import Mapping, Sequence

import torch

from warpsmith.context import axes, layout, module
from warpsmith.evaluators.ranges import only
from warpsmith.evaluators.rivals import COMPILE_MODES
from warpsmith.kernels import catalog, compilers, toolchain
from warpsmith.shipping import dispatch, recovery
from warpsmith.shipping.dispatch import Declared, Rule
from warpsmith.shipping.embedding import embedded, readable_literal
from warpsmith.storage.records import Release, Route
from warpsmith.template import render

MARK = "# Written by `warpsmith export`, which replaces this file. Edits would be lost."
RUNTIME = (module, axes, layout, compilers, toolchain, dispatch)


def render_export(releases: Sequence[Release]) -> str:
    """One file for the releases of one name. Those of an outdated reference are left out."""
    context, routes = releases[-1].context, routes_of(releases)
    sources = {kernel_name(r): r.entry.candidate.source for _, r in routes if r.entry}
    imports, runtime = embedded(*RUNTIME, recovery)
    return render(
        "shipping/export.py.jinja",
        mark=MARK,
        context=context,
        imports=imports,
        runtime=runtime,
        reference=readable_literal(context.reference),
        **tables(routes, sources),
    )


def dispatcher_of(release: Release) -> recovery.RecoveringDispatcher:
    """As its exported file makes one, except that it never calls torch.compile."""
    context, routes = release.context, release.routes
    names = vars(module.load_module(context.reference, f"{context.function}_reference.py"))
    inputs = [
        Declared(x.axes, getattr(torch, x.dtype), x.valid_value, x.mutated, x.layouts, x.indexes)
        for x in context.inputs
    ]
    rules = [rule_of(release, route) for route in routes]
    rules = [r._replace(kernel="eager") if r.kernel == "compiled" else r for r in rules]
    sources = {kernel_name(r): r.entry.candidate.source for r in routes if r.entry}
    return recovery.RecoveringDispatcher(
        names[context.function], inputs, rules, sources, _headers_of(sources)
    )


def _headers_of(sources: Mapping[str, str]) -> dict[str, str]:
    return {n: text for n, text in catalog.headers().items() if n in "".join(sources.values())}


def routes_of(releases: Sequence[Release]) -> list[tuple[Release, Route]]:
    """Those that an export of these releases holds."""
    return [
        (release, route)
        for release in releases
        if release.context.fingerprint == releases[-1].context.fingerprint
        for route in release.routes
    ]


def tables(
    routes: Sequence[tuple[Release, Route]], sources: Mapping[str, str]
) -> dict[str, object]:
    """What the templates `kernels` and `rules` take."""
    return {
        "sources": {name: readable_literal(source) for name, source in sources.items()},
        "headers": {name: readable_literal(text) for name, text in _headers_of(sources).items()},
        "rules": [(_comment(release, route), rule_of(release, route)) for release, route in routes],
    }


def kernel_name(route: Route) -> str:
    if route.entry is None:
        return route.runs
    candidate = route.entry.candidate
    return f"{re.sub(r'[^A-Za-z0-9]', '_', candidate.name)}_{candidate.digest[:8]}"


def rule_of(release: Release, route: Route) -> Rule:
    config = route.entry.config if route.entry else None
    if route.runs == "compiled":
        config = {"mode": COMPILE_MODES[release.device.type]}
    return Rule(
        device=release.device.kind,
        workload=dict(route.workload.sizes),
        ranges=(route.lead and route.lead.ranges) or only(route.workload.sizes),
        kernel=kernel_name(route),
        config=config or {},
        contiguous=route.lead.contiguous if route.lead else (),
    )


def _comment(release: Release, route: Route) -> str:
    start = f"Release {release.number}, with torch {release.device.versions['torch']}"
    if route.lead is None:
        return f"{start}: nothing beat PyTorch here."
    return f"{start}: {route.lead.time:.1f} us, against {route.lead.baseline.best:.1f}."

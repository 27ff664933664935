"""Renders what a reviewer needs to know of an exported file, as Markdown."""

import re
from collections.abc import Sequence
from functools import partial

from warpsmith.context.constraints import Constraints
from warpsmith.context.context import label
from warpsmith.shipping.export import kernel_name, routes_of, rule_of
from warpsmith.shipping.provenance import confirmation_of, provenance_of
from warpsmith.storage.database import Database
from warpsmith.storage.records import Release
from warpsmith.template import render

REPORT_MARK = "<!-- Written by `warpsmith export --report`, which replaces this file. -->"


def render_report(database: Database, releases: Sequence[Release]) -> str:
    source, routes = releases[-1].context, routes_of(releases)
    context, usual = source.load(), vars(Constraints())
    kernels = {kernel_name(route): route.entry.candidate for _, route in routes if route.entry}
    return render(
        "shipping/report.md.jinja",
        mark=REPORT_MARK,
        source=source,
        context=context,
        releases=[each for each in releases if each.context.fingerprint == source.fingerprint],
        constraints={name: x for name, x in vars(context.constraints).items() if x != usual[name]},
        provenances={name: provenance_of(database, each) for name, each in kernels.items()},
        confirmation_of=partial(confirmation_of, database),
        rule_of=rule_of,
        label=label,
        code=_code,
        text=_text,
    )


def _text(value: object) -> str:
    """As references to characters, what could end a cell or start markup, a link or a mention."""
    shown = "".join(c if c.isprintable() else " " for c in str(value))
    return re.sub(r"[^\w ,;.()'=+-]|_|\.(?=[^\W\d])", lambda found: f"&#{ord(found[0])};", shown)


def _code(value: object) -> str:
    shown = str(value)
    is_plain = shown.isprintable() and shown.strip() and not set(shown) & set("`|\\")
    return f"`{shown}`" if is_plain else f"<code>{_text(shown)}</code>"

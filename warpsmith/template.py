"""Renders the package's templates: prompts and generated Python, never HTML."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("warpsmith", "."),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["repr"] = repr


def render(path: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(path).render(values)

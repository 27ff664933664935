"""Renders releases as a package that pip installs, and that registers them as ops of PyTorch."""

import inspect
import keyword
import re
import sys
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from warpsmith.context.axes import size_of
from warpsmith.context.text import summary
from warpsmith.errors import CannotExport
from warpsmith.shipping import library_op
from warpsmith.shipping.export import MARK, dispatcher_of, render_export
from warpsmith.shipping.library_op import Signature, foreseen
from warpsmith.storage.records import Release
from warpsmith.template import render

PROJECT = "pyproject.toml"
_OF_AN_OP = "_op_{}.py"
_RESERVED = {"build", "numpy", "pip", "setuptools", "torch", "triton", "warpsmith"}
_NOT_FOR_OPS = {"name", "torch", "warmup", "kernel_calls"}  # of a namespace, or of the package
_NOT_FOR_PARAMETERS = {"self", "inf", "true", "false"}


def earlier_package(folder: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError):
        if (text := (folder / PROJECT).read_text(encoding="utf-8-sig")).startswith(MARK):
            return str(tomllib.loads(text)["project"]["name"])
    return None


def render_package(
    folder: Path, package: str, by_name: Mapping[str, Sequence[Release]]
) -> dict[Path, str]:
    """The ops of an earlier export stay in it."""
    _require_a_free_name(package, by_name)
    inside, names, texts = folder / package, dict[str, str](), {}
    for name, releases in by_name.items():
        signature = signature_of(releases[-1])
        if names.setdefault(signature.name, name) != name:
            raise CannotExport(
                f"{names[signature.name]} and {name} would both be the op {signature.name}. "
                "Export them into different packages."
            )
        texts[inside / _OF_AN_OP.format(signature.name)] = render(
            "shipping/package_op.py.jinja", exported=render_export(releases), signature=signature
        )
    paths = {*texts, *inside.glob(_OF_AN_OP.format("*"))}
    ops = sorted(path.stem.removeprefix("_op_") for path in paths)
    newest = max(release.created for releases in by_name.values() for release in releases)
    version = f"{newest.year}.{newest.month}.{newest.day}.{int(f'{newest:%H%M%S}')}"
    values = {"mark": MARK, "package": package, "ops": ops, "version": version}
    return texts | {
        inside / "_library_op.py": f"{MARK}\n{inspect.getsource(library_op)}",
        inside / "__init__.py": render("shipping/package_init.py.jinja", **values),
        folder / PROJECT: render("shipping/package.toml.jinja", **values),
    }


def signature_of(release: Release) -> Signature:
    """Only a run of the reference shows what it returns."""
    context, sizes = release.context, release.routes[0].workload.sizes
    device = release.device.type if torch.cuda.is_available() else "cpu"
    dispatcher = dispatcher_of(release)
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            inputs = [
                torch.empty(
                    [size_of(axis, sizes) for axis in each.axes],
                    dtype=getattr(torch, each.dtype),
                    device=device,
                )
                for each in context.inputs
            ]
            results, given = foreseen(dispatcher, inputs)
    except Exception as error:  # the context's own code
        raise CannotExport(
            f"The reference of {context.name} must run once to become an op, and here it raises "
            f"{summary(error)}. Export on a machine with {release.device.kind}."
        ) from error
    mutated = tuple(n for n, each in enumerate(context.inputs) if each.mutated)
    unwanted = [None, *(given[n] for n in mutated)]
    names = [each.name for each in context.inputs]
    are_plain = all(each.isascii() and each not in _NOT_FOR_PARAMETERS for each in names)
    return Signature(
        name=op_name(context.name),
        parameters=tuple(names if are_plain else (f"input_{n}" for n in range(len(names)))),
        mutated=mutated,
        returned=tuple(n for n, y in enumerate(results) if all(y is not x for x in unwanted)),
        may_be_captured=context.load().constraints.cuda_graph,
    )


def op_name(name: str) -> str:
    """A schema takes only ASCII."""
    plain = re.sub(r"\W", lambda m: "_" if m[0].isascii() else f"u{ord(m[0]):x}", name, flags=re.A)
    is_fit = plain[0].isalpha() and not keyword.iskeyword(plain) and plain not in _NOT_FOR_OPS
    return plain if is_fit else f"op_{plain}"


def _require_a_free_name(package: str, by_name: Mapping[str, Sequence[Release]]) -> None:
    if not re.fullmatch(r"[A-Za-z](\w{0,98}[A-Za-z0-9])?", package, re.A):
        raise CannotExport(
            f"{package!r} cannot name a package. Use ASCII letters, digits and underscores, "
            "as in fast_ops."
        )
    namespaces = {each.partition("::")[0] for each in torch._C._dispatch_get_all_op_names()}
    taken = {
        *_RESERVED,
        *sys.stdlib_module_names,
        *keyword.kwlist,
        *namespaces,
        *dir(torch._ops._Ops),
    }
    if package in taken or package in by_name:
        raise CannotExport(
            f"The name {package} is taken by Python, PyTorch or a release. "
            "Name the package otherwise, as in fast_ops."
        )
    if not by_name:
        raise CannotExport("No release could go into the package. Run `warpsmith optimize` first.")

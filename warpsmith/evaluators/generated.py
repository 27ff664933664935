"""Trims the modules that Inductor writes to what a kernel's author can learn from."""

import ast
from collections.abc import Iterator, Sequence

MAX_CHARACTERS = 12_000
_CUT = "\n    ..."
_BENCHMARK = ("get_args", "benchmark_compiled_module")


def trimmed(modules: Sequence[str]) -> str:
    """The longest parts are cut first, so that each kernel and the call still show."""
    parts = list(dict.fromkeys(part for module in modules for part in _parts(module)))
    room = MAX_CHARACTERS
    for done, n in enumerate(sorted(range(len(parts)), key=lambda n: len(parts[n]))):
        share = room // (len(parts) - done) - len("\n\n")
        if len(parts[n]) > share:
            parts[n] = parts[n][: max(0, share - len(_CUT))].rpartition("\n")[0] + _CUT
        room -= len(parts[n]) + len("\n\n")
    return "\n\n".join(parts)[:MAX_CHARACTERS]


def _parts(module: str) -> Iterator[str]:
    for statement in ast.parse(module).body:
        match statement:
            case ast.FunctionDef(name=name) if name not in _BENCHMARK:
                yield _bare(statement)
            case ast.ClassDef(body=body):
                for method in body:
                    if isinstance(method, ast.FunctionDef) and method.name == "call":
                        del method.args.args[0]
                        yield _bare(method)
            case ast.Assign(
                targets=[ast.Name(id=name)],
                value=ast.Call(
                    func=ast.Attribute(value=ast.Name(id="async_compile"), attr=language),
                    args=[*_, ast.Constant(value=str(source))],
                ),
            ):
                yield from _parts(source) if language == "triton" else [_native(name, source)]


def _native(name: str, source: str) -> str:
    lines = (line for line in source.splitlines() if line.strip())
    code = "\n".join(line for line in lines if not line.lstrip().startswith(("#include", "//")))
    return code.replace(" kernel(", f" {name}(", 1).replace("    ", " ")


def _bare(function: ast.FunctionDef) -> str:
    function.decorator_list = []
    for node in ast.walk(function):
        if isinstance(node, ast.FunctionDef | ast.With | ast.For | ast.If):
            node.body = [each for each in node.body if not _is_noise(each)] or [ast.Pass()]
    return ast.unparse(function)


def _is_noise(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assert() | ast.Delete():
            return True
        case ast.Expr(value=ast.Call(func=called)):
            name = ast.unparse(called)
            return "assert" in name or name in ("args.clear", "torch.cuda.set_device")
    return False

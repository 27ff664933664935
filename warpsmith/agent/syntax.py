"""What a source says without being run."""

import ast
import warnings
from contextlib import suppress
from functools import lru_cache

MAX_IDEA_CHARACTERS = 300
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


def parsed(source: str) -> ast.Module | None:
    with suppress(*_UNPARSABLE), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return None


@lru_cache(maxsize=1024)
def essence(source: str) -> str:
    """The same for two files that differ only in comments, docstrings and layout."""
    if tree := parsed(source):
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
        with suppress(*_UNPARSABLE):
            return ast.dump(tree)
    return source


def idea(source: str) -> str:
    """A candidate's own account of itself: the start of its docstring."""
    tree = parsed(source)
    return " ".join(((tree and ast.get_docstring(tree)) or "").split())[:MAX_IDEA_CHARACTERS]

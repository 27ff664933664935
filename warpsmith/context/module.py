"""Runs source text as a module. Exported files embed this, so it imports only the stdlib."""

import hashlib
import linecache
import sys
from io import StringIO
from types import ModuleType


def load_module(source: str, filename: str) -> ModuleType:
    module = ModuleType("_source_" + hashlib.sha256(source.encode()).hexdigest()[:16])
    run_in(module, source, filename)
    return module


def run_in(module: ModuleType, source: str, filename: str) -> None:
    module.__file__ = filename
    # Triton reads a kernel's text through inspect, and Dynamo finds a function's module by name.
    lines = StringIO(source, newline=None).readlines()  # splitlines() also cuts at a form feed
    linecache.cache[filename] = (len(source), None, lines, filename)
    sys.modules[module.__name__] = module
    exec(compile(source, filename, "exec", dont_inherit=True), vars(module))

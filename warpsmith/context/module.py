"""Runs source text as a module. Exported files embed this, so it imports only the stdlib."""

import hashlib
import linecache
import sys
from types import ModuleType


def load_module(source: str, filename: str) -> ModuleType:
    name = "_source_" + hashlib.sha256(source.encode()).hexdigest()[:16]
    module = ModuleType(name)
    module.__file__ = filename
    # Triton reads a kernel's text through inspect, and Dynamo finds a function's module by name.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    sys.modules[name] = module
    exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
    return module

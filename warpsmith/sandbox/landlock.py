"""Isolation that needs no program and no privilege: each child locks itself in after the fork."""

import ctypes
import os
import struct
from pathlib import Path
from typing import IO

from warpsmith.sandbox import seccomp
from warpsmith.sandbox.launch import Launch, launch_subprocess
from warpsmith.sandbox.policy import Policy

# From linux/landlock.h. These system calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_EVERYTHING = (1 << 15) - 1
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 3
_VERSION_WITH_TRUNCATE, _VERSION_WITH_SCOPES = 3, 6
_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522

_HARMLESS_DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]
_libc = ctypes.CDLL(None, use_errno=True)


class Landlock:
    name = "landlock"

    def obstacle(self) -> str | None:
        if _version() < _VERSION_WITH_TRUNCATE:
            return "Landlock needs Linux 6.2 or later, with landlock in its `lsm=` list."
        if not seccomp.is_installed():
            return "Landlock needs libseccomp (`apt install libseccomp2`)."
        return None

    def launch(self, policy: Policy, folder: Path, log: IO[bytes]) -> Launch:
        # Landlock itself shuts what matters in /proc: other processes' memory, files and variables.
        readable = [*policy.all_readable(), "/proc"]
        writable = [folder, *policy.writable, *policy.devices, *_HARMLESS_DEVICES]
        rules = {"readable": list(map(str, readable)), "writable": list(map(str, writable))}
        return launch_subprocess(policy, log, [str(folder)], confine=rules)


def confine(readable: list[str], writable: list[str]) -> None:
    """Restricts this process and all that it starts, for good."""
    has_scopes = _version() >= _VERSION_WITH_SCOPES
    handled = struct.pack("QQQ", _EVERYTHING, 0, _SCOPE_SOCKETS_AND_SIGNALS * has_scopes)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    # The CUDA driver names its threads by writing to their files, and fails if it cannot.
    for paths, rights in ((readable, _READ), ([*writable, "/proc/self/task"], _EVERYTHING)):
        for path in paths:
            allowed = rights if Path(path).is_dir() else rights & _FILE_RIGHTS
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", allowed, descriptor)
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
            os.close(descriptor)
    _checked(_libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
    seccomp.restrict(signals=not has_scopes)


def _version() -> int:
    return int(_libc.syscall(_CREATE_RULESET, None, 0, 1))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

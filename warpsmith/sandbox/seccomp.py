"""Refuses the system calls that Landlock does not cover."""

import ctypes
import errno
import os
import socket

_LIBRARY = "libseccomp.so.2"
_ALLOW, _RETURN_ERRNO = 0x7FFF0000, 0x00050000
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_UNKNOWN_CALL = -1

_REFUSED = """connect io_uring_setup keyctl add_key request_key unshare setns bpf
    perf_event_open ptrace process_vm_readv process_vm_writev pidfd_getfd shmget shmat shmctl
    semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink setpriority
    ioprio_set"""
# Compilers and build tools expect these to succeed, so they do, without any effect.
_IGNORED = """chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat
    utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr setsid setpgid"""
_ONLY_ON_ITSELF = "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr"
_SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def is_installed() -> bool:
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        return False
    return True


def restrict(signals: bool) -> None:
    library = ctypes.CDLL(_LIBRARY)
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def answer(calls: str, code: int, *when: _Comparison) -> None:
        for call in calls.split():
            number = library.seccomp_syscall_resolve_name(call.encode())
            conditions = (_Comparison * len(when))(*when)
            if number != _UNKNOWN_CALL and library.seccomp_rule_add_array(
                rules, _RETURN_ERRNO | code, number, len(when), conditions
            ):
                raise OSError(f"libseccomp refused a rule for {call}")

    answer(_REFUSED, errno.EPERM)
    answer(_IGNORED, 0)
    answer(_ONLY_ON_ITSELF, errno.EPERM, _Comparison(0, _NOT_EQUAL, 0))
    # The CUDA driver needs Unix sockets. Datagram ones could reach any path without connect().
    answer("socket socketpair", errno.EPERM, _Comparison(0, _NOT_EQUAL, socket.AF_UNIX))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        answer("socket socketpair", errno.EPERM, _Comparison(1, _MASKED_EQUAL, 0xF, kind))
    if signals:
        answer(_SIGNALS, errno.EPERM, _Comparison(0, _NOT_EQUAL, os.getpid()))
        answer("pidfd_send_signal", errno.EPERM)
    if library.seccomp_load(rules):
        raise OSError("the kernel refused the seccomp filter")

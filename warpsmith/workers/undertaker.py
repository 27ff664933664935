"""Clears away an embedded Ray whose command was killed outright.

Ray's agents would linger for a minute, trying to report to their dead peers.
Usage: undertaker.py FOLDER PID..., with standard input held open by the command.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def main(folder: str, *pids: str) -> None:
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(pid)))  # safe against a reuse of the number
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

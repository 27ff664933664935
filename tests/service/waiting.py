"""For tests that watch other processes."""

import time

import psutil

PATIENCE_SECONDS = 400


def until(condition, step=lambda: None):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        step()
        time.sleep(0.1)


def are_gone(processes):
    def lives(process):
        try:
            return psutil.Process(int(process)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(lives, processes))

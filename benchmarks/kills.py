"""Kills one search with SIGKILL at random moments, and checks that each resume loses nothing.

    python benchmarks/kills.py cpu|cuda [KILLS]

A scripted server stands in for the model. The first kill comes once the run is on record.
"""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from typing import Any

# Counted in lines of progress, so that the kills fall in every phase on a slow machine too.
LONGEST_LIFE_LINES, LONGEST_DELAY_SECONDS = 14, 2.0
REQUESTS_FOR_EACH_KILL = 3
CONTEXT = """
import torch
from warpsmith import Context, Tensor
def reference(x):
    values, order = x.sort(-1)
    return values.gather(-1, order.argsort(-1)).tanh()
inputs = {"x": Tensor("rows", "columns", dtype=torch.float32)}
context = Context(reference, inputs=inputs, workloads=[{"rows": 32, "columns": 4096}])
"""
REPLY = """```python
NUMBER = {number}
CONFIGS = [{{"repeats": {repeats}}}, {{"repeats": {repeats} + 5}}]
def run(x, repeats):
    return [x.{function}() for _ in range(repeats)][0]
```"""

Rows = dict[str, list[Any]]


class Provider(BaseHTTPRequestHandler):
    """Its kernels get faster as it goes on, and one in three is wrong."""

    calls = 0

    def do_GET(self) -> None:
        self._send({})

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        number = Provider.calls = Provider.calls + 1
        time.sleep(random.uniform(0, 2))
        function = "tanh" if number % 3 else "sin"
        text = REPLY.format(number=number, repeats=max(1, 40 - number // 2), function=function)
        self._send({"choices": [{"message": {"content": text}}]})

    def log_message(self, *_: object) -> None: ...

    def _send(self, body: object) -> None:
        with suppress(OSError):  # the caller was killed
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())


def stored(home: Path) -> Rows:
    queries = {
        "evaluations": "SELECT candidate_id, details FROM evaluations",
        "replies": "SELECT key, reply FROM exchanges WHERE reply IS NOT NULL",
        "pending": "SELECT key FROM exchanges WHERE reply IS NULL",
        "winners": "SELECT * FROM winners",
        "surveys": "SELECT survey FROM runs WHERE survey IS NOT NULL",
        "runs": "SELECT status FROM runs",
    }
    with closing(sqlite3.connect(home / "warpsmith.db", timeout=30)) as connection:
        return {name: connection.execute(query).fetchall() for name, query in queries.items()}


def faults(before: Rows, after: Rows, calls: int) -> list[str]:
    """`calls` are those that the provider got in between."""
    kept = ("evaluations", "replies", "winners", "surveys")
    found = [f"it lost {name}" for name in kept if not {*before[name]} <= {*after[name]}]
    if calls > len(after["replies"]) + len(after["pending"]) - len(before["replies"]):
        found.append("it repeated a finished call")
    details = ((number, json.loads(text)) for number, text in after["evaluations"])
    steps = Counter((number, each["stage"], str(each["config"])) for number, each in details)
    return found + [f"it repeated {step}" for step, count in steps.items() if count > 1]


def has_a_run(home: Path) -> bool:
    with suppress(sqlite3.OperationalError):
        return bool(stored(home)["runs"])
    return False


def kill(process: subprocess.Popen[str]) -> str:
    """Gives the last line of progress that it waited for."""
    lines = ["its start", *islice(process.stderr or (), random.randint(0, LONGEST_LIFE_LINES))]
    time.sleep(random.uniform(0, LONGEST_DELAY_SECONDS))
    if process.poll() is not None:
        sys.exit(f"It ended too early, with status {process.returncode}: {lines[-1]}")
    random.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)
    return lines[-1].strip()[:50] or "a blank line"


def main(home: Path, device: str, kills: int) -> None:
    def start(*words: object) -> subprocess.Popen[str]:
        command = [sys.executable, "-m", "warpsmith", *map(str, words)]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)

    (home / "slow.py").write_text(CONTEXT)
    requests = REQUESTS_FOR_EACH_KILL * kills
    options = ["--model=m", f"--max-requests={requests}", f"--patience={requests}"]
    process = start("optimize", home / "slow.py", f"--device={device}", *options)
    while not has_a_run(home) and process.poll() is None:
        time.sleep(0.1)
    before, calls = stored(home), 0
    for number in range(1, kills + 2):
        moment = kill(process) if number <= kills else ""
        process.communicate()
        after = stored(home)
        if found := faults(before, after, Provider.calls - calls):
            sys.exit(f"After kill {number}: {', '.join(found)}")
        counts = ", ".join(f"{len(after[name])} {name}" for name in list(after)[:4])
        print(f"Kill {number}, after {moment!r}" if moment else "The end", counts, sep=": ")
        before, calls = after, Provider.calls
        process = start("resume") if moment else process
    if process.returncode or (before["runs"], len(before["replies"])) != (
        [("finished",)],
        requests,
    ):
        sys.exit(f"It ended as {before['runs']}, with status {process.returncode}.")
    print(f"Nothing was lost. {calls - requests} calls were under way at a kill, and sent again.")


if __name__ == "__main__":
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.pop("WARPSMITH_DATABASE_URL", None)
        os.environ.pop("OPENAI_API_KEY", None)
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
        os.environ["WARPSMITH_HOME"] = folder
        main(Path(folder), sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20)

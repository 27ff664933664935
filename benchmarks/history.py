"""Fills a database with a made-up history, in the shape and the sizes of a real one.

The sources and the contexts are the library's. Every time is drawn at random.
"""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from warpsmith.evaluators.offer import Offer
from warpsmith.kernels import catalog
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage import service_tables, tables
from warpsmith.storage.database import Database
from warpsmith.storage.figures import share_of_floor, speedup_of
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Route
from warpsmith.storage.row import Document, Row, now
from warpsmith.storage.runners import Runner, report_alive
from warpsmith.storage.schedules import NewSchedule, add_schedule
from warpsmith.storage.work import Work

KINDS = ("NVIDIA H100 80GB HBM3", "NVIDIA RTX PRO 6000 Blackwell Server Edition")
ENDPOINT = "Llama-3.1-8B-Instruct_bfloat16_serving"
NAMES = [*catalog.op_names(), *(f"{ENDPOINT}_{op}" for op in catalog.op_names())]
VERSIONS = {"torch": "2.11.0+cu128", "triton": "3.6.0", "driver": "580.65.06"}
EVALUATIONS_IN_A_RUN = 48
EVENTS_IN_A_JOB = 60
ARTIFACT_CHARACTERS = {False: 40_000, True: 2_000_000}  # by whether the run is the large one
PROMPT_CHARACTERS = 25_000
BYTES_PER_MICROSECOND, OPERATIONS_PER_MICROSECOND, LAUNCH = 3.06e6, 8e8, 2.2
REASONS = {
    "incorrect": "On typical inputs at tokens=7 hidden=61: 52 of 427 values are wrong, scattered.",
    "build_error": "candidate.py, line 31: error: identifier 'half8' is undefined\n" * 12,
    "timeout": "It did not end within 120 s.",
}
_KERNELS = Path(catalog.__file__).parent
_SOURCES = [path.read_text() for path in sorted(_KERNELS.glob("library/[a-z]*.py"))]


def fill(database: Database, evaluations: int, last_is_large: bool = True) -> None:
    """Adds that many. The large run has 25 workloads and 60 candidates."""
    runs, start = evaluations // EVALUATIONS_IN_A_RUN + 1, now()
    with database.reading() as session:
        earlier = session.scalar(select(func.count(tables.RunRow.id))) or 0
    for op in catalog.op_names() if not earlier else ():
        new = NewSchedule(name=f"nightly {op}", cron="0 3 * * *", zone="Europe/Berlin", target=op)
        add_schedule(database, new, "platform")
    for first in range(0, runs, 100):
        with database.transaction() as session:
            for n in range(first, min(first + 100, runs)):
                created = start - timedelta(minutes=20 * (runs - n))
                _Night(session, earlier + n, created, last_is_large and n == runs - 1).store()
    offers = [
        Offer(node=f"gpu-{n}", type="cuda", kind=kind, count=8, busy=n * 3, versions=VERSIONS)
        for n, kind in enumerate(KINDS)
    ]
    report_alive(database, Runner(name="service-0", slots=4, offers=offers), seconds=86400)


class _Night:
    """One job with its run. One in four asks a model, and one in three makes a release."""

    def __init__(self, session: Session, number: int, created: datetime, is_large: bool) -> None:
        self._session, self._created, self._is_large = session, created, is_large
        # Every large run has the same sources, so that the times of its pages can be compared.
        self._number, self._random = number, random.Random(0 if is_large else number)
        self._name = f"{ENDPOINT}_linear" if is_large else NAMES[number % len(NAMES)]
        self._kind = KINDS[0 if is_large else number // len(NAMES) % len(KINDS)]
        self._has_model = is_large or self._random.random() < 1 / 4
        self._promise = random.Random(self._name).lognormvariate(0.6, 0.7)
        count = 25 if is_large else 3
        self._sizes = [
            {"tokens": 1 + n**2 * (7 if is_large else 900), "hidden": 4096} for n in range(count)
        ]
        self._demands = list(map(self._demand, self._sizes))
        self._baselines = [
            {"floor": floor, "eager": best * self._random.uniform(1, 3), "compiled": best}
            for each in self._demands
            for floor in [max(each["memory"], each["arithmetic"])]
            for best in [(floor + LAUNCH) * self._promise * self._random.uniform(1.2, 1.5)]
        ]

    def store(self) -> None:
        job, plan = self._job(), Plan(model="coder" if self._has_model else None, price=(1.25, 10))
        [run] = self._add(
            tables.RunRow,
            {
                **{"name": self._name, "command": "optimize", "job_id": job, "owner": {}},
                **{"status": "finished", "seconds": 412.0, "device_seconds": 167.0},
                "reason": "The library has nothing more to try.",
                "task": _task(self._name) | {"workloads": [{"sizes": s} for s in self._sizes]},
                "device": _device(self._kind),
                "plan": plan.model_dump(mode="json"),
                "baselines": self._baselines,
                "survey": self._survey(),
                "ended": self._created + timedelta(seconds=412),
            },
        )
        routes = self._search(run)
        if self._is_large or (self._promise > 1 and self._random.random() < 1 / 3):
            self._release(run, routes)
        if self._number % len(NAMES) == 0 or self._is_large:
            counts = {
                f"decode {2**r} {2**s}": 99_000 // (r + s) for r in range(6) for s in (2, 4, 6)
            }
            about = {"endpoint": ENDPOINT, "device_kind": self._kind}
            self._add(tables.TrafficRow, about | {"counts": counts | {"prefill 512 0": 31_000}})
            settings = {"model": "meta-llama/Llama-3.1-8B-Instruct", "max_batch": 32, "chunk": 512}
            start = {"name": ENDPOINT, "device_kind": self._kind, "settings": settings}
            self._add(tables.EndpointRow, start)

    def _add(self, table: type[Row], *rows: Document) -> list[int]:
        dated = [{"created": self._created, **row} for row in rows]
        stored: Any = table.__table__
        return sorted(self._session.scalars(insert(stored).returning(stored.c.id), dated))

    def _job(self) -> int:
        has_failed = self._number % 50 == 49
        op = self._name.removeprefix(f"{ENDPOINT}_")
        [job] = self._add(
            service_tables.JobRow,
            {
                **{"files": {}, "priority": 0, "author": "platform", "device": "cuda", "tries": 1},
                "schedule_id": catalog.op_names().index(op) + 1,
                "work": Work(target=op, device="cuda").model_dump(mode="json"),
                "status": "failed" if has_failed else "finished",
                "reason": "The provider gave no answer." if has_failed else "It found a winner.",
                "started": self._created,
                "ended": self._created + timedelta(seconds=420),
            },
        )
        count = EVENTS_IN_A_JOB * (10 if self._is_large else 1)
        texts = (f"correct  reply_{n} BLOCK=1024: 2.4 µs, 83.1 µs, 176 µs" for n in range(count))
        self._add(service_tables.EventRow, *({"job_id": job, "text": text} for text in texts))
        return job

    def _demand(self, sizes: dict[str, int]) -> Document:
        has_product = "linear" in self._name
        moved = 4 * sizes["tokens"] * sizes["hidden"] + has_product * 2 * sizes["hidden"] ** 2
        operations = has_product * 2 * sizes["tokens"] * sizes["hidden"] ** 2
        return {
            **{"bytes": moved, "operations": {"product": operations} if has_product else {}},
            **{"memory": moved / BYTES_PER_MICROSECOND, "launch": LAUNCH},
            "arithmetic": operations / OPERATIONS_PER_MICROSECOND,
        }

    def _survey(self) -> Document:
        study = {"outputs": [], "eager": _profile(9.0), "compiled": _profile(4.0), "generated": ""}
        rates = {"bytes_per_microsecond": BYTES_PER_MICROSECOND, "launch": LAUNCH}
        return {
            "baselines": self._baselines,
            "studies": [study | {"demand": demand} for demand in self._demands],
            "rates": rates | {"operations_per_microsecond": {}},
            "artifacts": self._random.randbytes(ARTIFACT_CHARACTERS[self._is_large] // 2).hex(),
        }

    def _candidates(self) -> Iterator[Candidate]:
        made: list[Candidate] = []
        for n in range(60 if self._is_large else 12 if self._has_model else 3):
            parent = self._random.choice(made[-5:]) if n > 2 and n % 7 else None
            lines = (parent.source if parent else self._random.choice(_SOURCES)).splitlines(True)
            lines[self._random.randrange(8, len(lines))] = f"TILE = {self._number * 100 + n}\n"
            candidate = Candidate(
                name=f"reply_{n - 2}" if n > 2 else f"{self._name}_{('triton', 'cuda', 'cpp')[n]}",
                source="".join(lines),
                origin="model" if n > 2 else "library",
                parent=parent and parent.digest,
                round=n // 3,
            )
            made.append(candidate)
            yield candidate

    def _search(self, run: int) -> list[Route]:
        candidates = list(self._candidates())
        rows = ({"run_id": run, "digest": each.digest, **each.model_dump()} for each in candidates)
        ids = self._add(tables.CandidateRow, *rows)
        count, evaluations = EVALUATIONS_IN_A_RUN * (5 if self._is_large else 1), []
        failures = zip(range(4, len(ids) - 1, 4), cycle(REASONS))
        failed = dict(failures)
        for n, verdict in failed.items():
            evaluations.append(
                (n, {"stage": "examine", "verdict": verdict, "reason": REASONS[verdict]})
            )
        correct = [n for n in range(len(ids)) if n not in failed]
        for turn, n in zip(range(count - len(failed) - 1), cycle(correct)):
            slowness = self._random.uniform(1.3, 1.3 + 2.5 * (1 - n / len(ids)))
            evaluations.append(
                (n, self._timed("tune" if turn >= len(correct) else "examine", turn, slowness))
            )
        last = len(ids) - 1
        config = next(details["config"] for n, details in evaluations if n == last)
        leads = [self._lead(position) for position in range(len(self._sizes))]
        confirmed = {"stage": "confirm", "verdict": "correct", "reason": "", "leads": leads}
        evaluations.append((last, confirmed | {"config": config}))
        rows = (
            {"candidate_id": ids[n], "verdict": d["verdict"], "details": d} for n, d in evaluations
        )
        confirmation = self._add(tables.EvaluationRow, *rows)[-1]
        entry = {"candidate": candidates[last], "config": config}
        routes = [
            Route(workload={"sizes": sizes}, runs="winner", entry=entry, lead=lead)
            for sizes, lead in zip(self._sizes, leads, strict=True)
        ]
        won = {"run_id": run, "evaluation_id": confirmation}
        wins = (won | {"workload": r.lead.workload, "speedup": r.lead.speedup} for r in routes)
        if self._promise > 1 or self._is_large:
            self._add(tables.WinnerRow, *wins)
        if self._has_model:
            self._add(
                tables.ExchangeRow, *(_exchange(run, n, c) for n, c in enumerate(candidates[3:], 1))
            )
        return routes

    def _timed(self, stage: str, turn: int, slowness: float) -> Document:
        times = [(each["floor"] + LAUNCH) * slowness for each in self._baselines]
        return {
            **{"stage": stage, "verdict": "correct", "reason": "", "error": 0.4, "seconds": 3.1},
            "config": {"BLOCK": 64 << turn % 5, "num_stages": turn},
            "timings": [dict.fromkeys(("time", "mean", "device", "wall"), time) for time in times],
            "profiles": [_profile(time) for time in times],
        }

    def _lead(self, position: int) -> Document:
        baseline = self._baselines[position]
        time = (baseline["floor"] + LAUNCH) * self._random.uniform(1.02, 1.19)
        is_short = time < 3 and self._number % 3 == 0
        return {
            **{"workload": position, "baseline": baseline, "time": time, "wall": time + 9},
            "baseline_wall": baseline["compiled"] + 20,
            "lower_bound": 0.98 * baseline["compiled"] / time,
            "evidence": "profiler" if is_short else "clock",
        }

    def _release(self, run: int, routes: list[Route]) -> None:
        line = {"name": self._name, "device_kind": self._kind}
        last = select(func.max(tables.ReleaseRow.number)).filter_by(**line)
        number = (self._session.scalar(last) or 0) + 1
        documents = [route.model_dump(mode="json") for route in routes]
        is_withdrawn = number % 9 == 4 and not self._is_large
        release = {"number": number, "withdrawn": self._created if is_withdrawn else None}
        figures = {"speedup": speedup_of(routes), "of_floor": share_of_floor(routes)}
        self._add(
            tables.ReleaseRow, line | release | figures | {"run_id": run, "routes": documents}
        )
        if self._has_model:
            changed = routes[0].entry.candidate.source.replace(
                "import torch\n", "import torch\n\nSTAGES = 4\n"
            )
            entry = {"candidate": documents[0]["entry"]["candidate"] | {"source": changed}}
            new = [each | {"entry": entry, "waits_after": number} for each in documents]
            decided = {"state": "declined", "decided": self._created, "decided_by": "platform"}
            state = {"state": "waiting"} if self._is_large else decided
            self._add(tables.ApprovalRow, line | state | {"run_id": run, "routes": new})
        if self._name.startswith(ENDPOINT):
            is_live = number % 5 != 2
            decision = {
                **{
                    "endpoint": ENDPOINT,
                    "device_kind": self._kind,
                    "releases": {self._name: number},
                },
                "outcome": "live" if is_live else "refused",
                "reason": "Its answers agree, and it is faster." if is_live else "It is slower.",
                "speedup": self._random.uniform(1.1, 1.3) if is_live else None,
            }
            self._add(tables.DeploymentRow, decision)


def _profile(time: float) -> Document:
    launch = {"blocks": 1056, "threads": 256, "registers": 64, "shared_bytes": 49152}
    return {
        "kernels": [
            {"name": name, "op": "", "time": time / 2, "occupancy": 0.5, **launch}
            for name in ("partial_sums_kernel", "finish_rows_kernel")
        ]
    }


def _exchange(run: int, number: int, candidate: Candidate) -> Document:
    key, prompt = f"made-up-{run}-{number}", "\n".join(_SOURCES)[:PROMPT_CHARACTERS]
    request = {"key": key, "number": number, "round": candidate.round, "brevity": 0}
    request["move"] = {
        "kind": "improve" if candidate.parent else "explore",
        "parent": candidate.parent,
    }
    request["messages"] = [{"role": "user", "content": prompt}]
    reply = {"model": "coder", "text": f"```python\n{candidate.source}```"}
    reply |= {"prompt_tokens": len(prompt) // 3, "completion_tokens": len(candidate.source) // 3}
    return {"run_id": run, "key": key, "request": request, "reply": reply}


@cache
def _task(name: str) -> Document:
    text = (_KERNELS / "baselines" / f"{name.removeprefix(f'{ENDPOINT}_')}.py").read_text()
    context = {"name": name, "fingerprint": "0" * 16, "filename": f"{name}.py", "text": text}
    context |= {"reference": text, "function": "reference", "inputs": [], "has_options": False}
    return {"context": context, "timeout": 120}


def _device(kind: str) -> Document:
    sizes = {"processors": 132, "memory_bytes": 80 << 30, "cache_bytes": 50 << 20}
    about = {"type": "cuda", "kind": kind, "identity": "0", "architecture": "sm_90"}
    return about | sizes | {"languages": ["triton", "cuda"], "versions": VERSIONS}

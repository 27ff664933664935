"""Two services share a queue, while they, their jobs, Ray's nodes and the database are killed.

Usage: python benchmarks/chaos.py [--jobs 200] [--seed 0]

The services, Ray and PostgreSQL are real, and the devices are those of simulated.py. Run it in a
network that has only loopback. A trigger in the database records each change of a job's status,
and every stored result is noted before each kill. It exits with 1 if a promise was broken.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg
from postgresql import Server, private_server
from simulated import SimulatedCluster, simulated_cluster

from warpsmith.storage.database import Database
from warpsmith.storage.tokens import add_token

OPS = ("rmsnorm", "add_rmsnorm", "swiglu")  # few, so that jobs race to release under one name
EVALUATION_SECONDS = 0.5
SECONDS_BETWEEN_KILLS = (10, 30)
STALL_SECONDS = 600
AUDIT = """
CREATE TABLE audit (job integer, before text, after text);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO audit VALUES (NEW.id, OLD.status, NEW.status); RETURN NEW; END';
CREATE TRIGGER audit AFTER UPDATE ON jobs FOR EACH ROW
    WHEN ((OLD.status, OLD.tries, OLD.ended) IS DISTINCT FROM (NEW.status, NEW.tries, NEW.ended))
    EXECUTE FUNCTION audit();
"""
RESULTS = """
SELECT 'evaluation', id, md5(details::text) FROM evaluations
UNION ALL SELECT 'release', id, md5(routes::text) FROM releases
"""
# Each of these finds nothing, if all is well.
FAULTS = {
    "jobs that did not end exactly once": """
        SELECT id FROM jobs WHERE 1 != (
            SELECT count(*) FROM audit WHERE job = id AND after NOT IN ('queued', 'running'))""",
    "jobs that changed after their end": """
        SELECT job FROM audit WHERE before NOT IN ('queued', 'running')""",
    "jobs that were taken while they ran": """
        SELECT job FROM audit WHERE before = 'running' AND after = 'running'""",
    "jobs that did not finish": "SELECT id, reason FROM jobs WHERE status != 'finished'",
    "jobs without exactly one finished run": """
        SELECT id FROM jobs
        WHERE ARRAY['finished'] != ARRAY(SELECT status FROM runs WHERE job_id = jobs.id)""",
    "runs without a winner": "SELECT id FROM runs EXCEPT SELECT run_id FROM winners",
    "verdicts against a candidate": """
        SELECT id FROM evaluations WHERE verdict NOT IN ('correct', 'infra_error')""",
    "evaluations that were stored twice": """
        SELECT candidate_id FROM evaluations WHERE verdict = 'correct'
        GROUP BY candidate_id, details ->> 'stage', details ->> 'config', details ->> 'leads'
        HAVING count(*) > 1""",
}


class Service:
    def __init__(self, log: Path) -> None:
        self._log = log
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "warpsmith", "service", "--port", "0", "--jobs", "2"]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.PIPE, text=True)
        told = self.process.stderr.readline()
        if not (found := re.match(r"Serving on (\S+)", told)):
            raise SystemExit(f"A service did not start: {told}{self.process.stderr.read()}")
        self.url = found[1]

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()


class Chaos:
    def __init__(
        self, server: Server, cluster: SimulatedCluster, services: list[Service], seed: int
    ) -> None:
        self._server, self._cluster, self._services = server, cluster, services
        self._random = random.Random(seed)
        self._nodes = [self._add_node() for _ in range(3)]
        self._turns = count()
        self.kills: Counter[str] = Counter()

    def strike(self) -> None:
        kinds = [self.service, self.job_process, self.job_process, self.node, self.database]
        if ended := [each for each in self._services if each.process.poll() is not None]:
            raise SystemExit(f"A service ended by itself: {ended[0].process.stderr.read()}")
        kill = kinds[next(self._turns) % len(kinds)]
        self.kills[kill.__name__] += kill() is not False

    def pause(self) -> None:
        time.sleep(self._random.uniform(*SECONDS_BETWEEN_KILLS))

    def service(self) -> None:
        service = self._random.choice(self._services)
        service.process.kill()
        service.process.wait()
        service.start()

    def job_process(self) -> bool:
        owners = ask("SELECT (owner ->> 'pid')::int FROM runs WHERE status = 'running'")
        with suppress(psutil.NoSuchProcess, IndexError):
            psutil.Process(self._random.choice(owners)[0]).kill()
            return True
        return False

    def node(self) -> None:
        self._cluster.kill(self._nodes.pop(self._random.randrange(len(self._nodes))))
        self._nodes.append(self._add_node())

    def database(self) -> None:
        self._server.kill()
        time.sleep(self._random.uniform(0, 10))
        self._server.start()

    def _add_node(self) -> Any:
        return self._cluster.add(gpus=2, seconds=EVALUATION_SECONDS)


def ask(query: str) -> list[tuple[Any, ...]]:
    with psycopg.connect(os.environ["WARPSMITH_DATABASE_URL"]) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else []


def submit(services: list[Service], token: str, jobs: int) -> None:
    with httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=60) as client:
        for n in range(jobs):
            job = {"target": OPS[n % len(OPS)], "workloads": [f"tokens={n + 1}"], "device": "cuda"}
            client.post(f"{services[n % 2].url}/api/jobs", json=job).raise_for_status()


def endure(chaos: Chaos) -> set[tuple[Any, ...]]:
    """Gives every result that was ever seen in the database."""
    seen, left, moved = set(), None, time.monotonic()
    while left != 0 and time.monotonic() - moved < STALL_SECONDS:
        chaos.pause()
        seen.update(ask(RESULTS))
        chaos.strike()
        [(now_left,)] = ask("SELECT count(*) FROM jobs WHERE ended IS NULL")
        if now_left != left:
            left, moved = now_left, time.monotonic()
            print(f"{left} jobs left", file=sys.stderr)
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, start = parser.parse_args(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    with ExitStack() as stack:
        server = stack.enter_context(private_server())
        os.environ.update(WARPSMITH_DATABASE_URL=server.new_database(), WARPSMITH_HOME=str(folder))
        with closing(Database()) as database:
            token = add_token(database, "benchmark", "write")
        ask(AUDIT)
        cluster = stack.enter_context(simulated_cluster())
        services = [stack.enter_context(closing(Service(folder / f"{n}.log"))) for n in range(2)]
        chaos = Chaos(server, cluster, services, options.seed)
        submit(services, token, options.jobs)
        seen = endure(chaos)
        faults = {name: ask(query) for name, query in FAULTS.items()}
        faults["stored results that were lost or changed"] = list(seen - set(ask(RESULTS)))
        victims = ("service", "job_process", "node", "database")
        faults["kinds of victim that were spared"] = [v for v in victims if not chaos.kills[v]]
        [(jobs, resumed)] = ask("SELECT count(*), sum(tries - 1) FROM jobs")
    print(f"{jobs} jobs in {time.monotonic() - start:.0f} s, with {resumed} resumptions")
    print(f"Killed: {dict(chaos.kills)}. Stored: {dict(Counter(row[0] for row in seen))}")
    for name, found in faults.items():
        print(f"{len(found)} {name}", *found[:3])
    print(f"The services' logs are in {folder}.")
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()

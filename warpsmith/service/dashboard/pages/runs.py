"""The runs, and the inside of one."""

from fastapi import APIRouter, Request, Response

from warpsmith.errors import UnknownName
from warpsmith.service.dashboard.charts import progress
from warpsmith.service.dashboard.code import diff, lines_of
from warpsmith.service.dashboard.paging import ROWS, Cursor, Number, by_key, by_position
from warpsmith.service.dashboard.rendering import TheDatabase, page
from warpsmith.service.dashboard.tree import as_tree, comparisons, mean_over, nodes_of
from warpsmith.storage.exchange import Usage
from warpsmith.storage.queries import find_run
from warpsmith.storage.run_list import list_runs
from warpsmith.storage.run_parts import candidates_and_attempts, find_exchange, replies_of

CANDIDATES_ON_A_PAGE = 100

router = APIRouter(prefix="/runs")


@router.get("")
def runs(
    request: Request, database: TheDatabase, op: str = "", device: str = "", before: Cursor = None
) -> Response:
    found = list_runs(database, (op, device) if op else None, before, ROWS + 1)
    return page(
        request, "runs.html", runs=by_key(found, lambda each: each.id), op=op, device=device
    )


@router.get("/{number}")
def run(request: Request, database: TheDatabase, number: Number, start: Cursor = None) -> Response:
    run = find_run(database, number)
    nodes = nodes_of(run, *candidates_and_attempts(database, number))
    rows = comparisons(run, nodes)
    baselines = [row.baseline.best for row in rows if row.baseline]
    best = [time for row in rows if (time := row.lead.time if row.lead else row.claim)]
    return page(
        request,
        "run.html",
        run=run,
        rows=rows,
        best=mean_over(run, best) if len(best) == len(rows) else None,
        baseline=mean_over(run, baselines) if len(baselines) == len(rows) else None,
        checked=nodes[0].speedup if nodes and run.command == "check" else None,
        candidates=len(nodes),
        correct=sum(bool(n.decisive and n.decisive.verdict == "correct") for n in nodes),
        tree=by_position(as_tree(nodes), start, CANDIDATES_ON_A_PAGE),
        progress=progress(run, nodes),
    )


@router.get("/{number}/candidates/{digest}")
def candidate(
    request: Request, database: TheDatabase, number: Number, digest: str, start: Cursor = None
) -> Response:
    run = find_run(database, number)
    candidates, attempts = candidates_and_attempts(database, number, only=digest)
    nodes = nodes_of(run, candidates, attempts)
    if not (node := next((each for each in nodes if each.digest == digest), None)):
        raise UnknownName(f"Run {number} has no candidate {digest!r}. Its page lists them.")
    evaluations = [attempt.evaluation for attempt in attempts]
    return page(
        request,
        "candidate.html",
        run=run,
        node=node,
        evaluations=by_position(evaluations, start),
        profiles=next((each.profiles for each in reversed(evaluations) if each.profiles), ()),
        changes=diff(node.parent.source, node.candidate.source) if node.parent else (),
        source=lines_of(node.candidate.source),
    )


@router.get("/{number}/requests")
def requests(
    request: Request, database: TheDatabase, number: Number, start: Cursor = None
) -> Response:
    run = find_run(database, number)
    rows = [
        (position, reply, Usage.of([reply] if reply else [], run.plan))
        for position, reply in enumerate(replies_of(database, number), start=1)
    ]
    return page(request, "requests.html", run=run, rows=by_position(rows, start))


@router.get("/{number}/requests/{position}")
def exchange(request: Request, database: TheDatabase, number: Number, position: Number) -> Response:
    run = find_run(database, number)
    if not (found := find_exchange(database, number, position)):
        raise UnknownName(f"Run {number} has made no request {position}. Its page lists them.")
    usage = Usage.of([found.reply] if found.reply else [], run.plan)
    return page(request, "exchange.html", run=run, exchange=found, usage=usage)

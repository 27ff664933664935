"""Puts a run's new code up for approval."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from warpsmith.storage.approvals import approval_from
from warpsmith.storage.events import announce
from warpsmith.storage.records import Route
from warpsmith.storage.row import Document, now
from warpsmith.storage.tables import ApprovalRow, RunRow


def propose(
    session: Session, run: RunRow, routes: Sequence[Route], waiting: ApprovalRow | None
) -> None:
    """Without routes, it only ends the wait. The releases of its name must be locked."""
    if waiting and (documents := _with_the_same_code(routes, run, waiting)):
        waiting.routes = documents
        return
    if waiting:
        waiting.state, waiting.decided = "superseded", now()
    if not routes:
        return
    row = ApprovalRow(
        name=run.name,
        device_kind=run.device["kind"],
        run_id=run.id,
        routes=[route.model_dump(mode="json") for route in routes],
        state="waiting",
    )
    session.add(row)
    session.flush()
    speedup = approval_from(row).speedup
    text = (
        f"New code for {row.name} on {row.device_kind} waits in approval {row.id}: {speedup:.2f}×."
    )
    details = {"name": row.name, "device": row.device_kind, "approval": row.id}
    announce(session, run.job_id, "approval", text, **details, speedup=speedup)


def _with_the_same_code(
    routes: Sequence[Route], run: RunRow, waiting: ApprovalRow
) -> list[Document] | None:
    """Nobody is asked again for that. It keeps its names, and only its routes are renewed."""
    shown = {each.source: each for each in approval_from(waiting).candidates}
    new = {r.entry.candidate.source for r in routes if r.entry and r.waits_after is not None}
    fingerprints = {each.task["context"]["fingerprint"] for each in (run, waiting.run)}
    if new != set(shown) or len(fingerprints) > 1:
        return None
    documents = [route.model_dump(mode="json") for route in routes]
    for entry in filter(None, (each["entry"] for each in documents)):
        if candidate := shown.get(entry["candidate"]["source"]):
            entry["candidate"] = candidate.model_dump(mode="json")
    return documents

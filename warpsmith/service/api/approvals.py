"""The routes of approvals."""

from warpsmith.service.api.errors import documented
from warpsmith.service.api.replies import Approval, Approvals, ApprovalWithCode
from warpsmith.service.api.routing import Author, Limit, NameFilter, Number, Stored, new_router
from warpsmith.service.api.runs import measured
from warpsmith.storage import approvals

router = new_router("approvals")


@router.get("")
def list_approvals(
    database: Stored,
    state: approvals.State | None = None,
    name: NameFilter = None,
    limit: Limit = 50,
) -> Approvals:
    """The newest first."""
    found = approvals.list_approvals(database, state, name, limit)
    return Approvals(approvals=tuple(map(_reply, found)))


@router.get("/{id}", responses=documented(404))
def get_approval(id: Number, database: Stored) -> ApprovalWithCode:
    """With the code that a model wrote, for a person to read."""
    found = approvals.find_approval(database, id)
    workloads = [measured(r.workload, r.baseline, r.entry, r.lead) for r in found.new_routes]
    more = {"workloads": workloads, "candidates": found.candidates}
    return ApprovalWithCode.model_validate(dict(_reply(found)) | more)


@router.post("/{id}/approve", responses=documented(404, 409))
def approve(id: Number, database: Stored, author: Author) -> Approval:
    """Releases the code. Running endpoints take it up."""
    return _reply(approvals.approve(database, id, author))


@router.post("/{id}/decline", responses=documented(404, 409))
def decline(id: Number, database: Stored, author: Author) -> Approval:
    """No later run of its context lets that code win."""
    return _reply(approvals.decline(database, id, author))


def _reply(approval: approvals.Approval) -> Approval:
    return Approval.model_validate(dict(approval) | {"device": approval.device_kind})

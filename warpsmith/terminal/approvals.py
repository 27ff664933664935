"""`warpsmith approvals`. Nothing at the top may be slow to import."""

from typing import Annotated

from typer import Option

from warpsmith.terminal.options import Json
from warpsmith.terminal.remote import (
    Limit,
    Number,
    connected,
    group,
    print_reply,
    print_rows,
    print_workloads,
    say,
)

approvals = group("approvals", "Read the code that a model wrote, and let it be released.")


@approvals.command("list")
def list_approvals(
    decided_too: Annotated[bool, Option("--all", help="Not only those that wait.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """List the approvals that wait."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Approvals
        from warpsmith.terminal.console import times

        state = None if decided_too else "waiting"
        found = client.get(Approvals, "approvals", state=state, limit=limit).approvals
        if as_json:
            return print_reply(found)
        if not found:
            return say("There are no approvals." if decided_too else "Nothing waits for approval.")
        rows = (
            (a.id, a.name, a.device, times(a.speedup), a.created, a.state, a.decided_by)
            for a in found
        )
        headings = ["Approval", "Name", "Device", "Speedup", "Found", "State", "By"]
        print_rows(headings, rows, ["Approval", "Speedup"])


@approvals.command()
def show(approval: Number, as_json: Json = False) -> None:
    """Print the new code, and what it gains."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import ApprovalWithCode
        from warpsmith.terminal.console import times

        found = client.get(ApprovalWithCode, "approvals", approval)
        if as_json:
            return print_reply(found)
        for code in found.candidates:
            say(f"{code.name}.py")
            # Python also ends a line at a carriage return, so code could hide in a comment.
            lines = code.source.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n").split("\n")
            for number, line in enumerate(lines, 1):
                say(f"{number:4} | {line}")
            say("")
        print_workloads(found.workloads)
        say("")
        say(
            f"Approval {found.id}, for {found.name} on {found.device}, is {found.state}. "
            f"Its release has a speedup of {times(found.speedup)}."
        )


@approvals.command()
def approve(approval: Number, as_json: Json = False) -> None:
    """Release the code. Running endpoints take it up."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Approval

        done = client.send(Approval, "approvals", approval, "approve")
        if as_json:
            return print_reply(done)
        say(f"Approved. It is release {done.release} of {done.name} on {done.device}.")


@approvals.command()
def decline(approval: Number, as_json: Json = False) -> None:
    """Turn the code down, for later runs too."""
    with connected(as_json) as client:
        from warpsmith.service.api.replies import Approval

        done = client.send(Approval, "approvals", approval, "decline")
        if as_json:
            return print_reply(done)
        say(f"Declined. No later run of {done.name} lets that code win.")

"""The batch exchange: pending requests go out in one file, and results come back in another."""

from collections.abc import Callable, Sequence
from pathlib import Path

from warpsmith.agent.provider.completion import Refusal, reply_in, request_body
from warpsmith.agent.provider.lines import (
    RequestLine,
    ResultLine,
    lines_to_keep,
    read_lines,
    write_lines,
)
from warpsmith.errors import BadInput, UnreadableFile
from warpsmith.storage.database import Database
from warpsmith.storage.mail import deliver, exchanges_of, find_exchanges, swap_limit_field
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Run

SHOWN_FAULTS = 5


def requests_in(path: Path) -> list[RequestLine]:
    """Of a file that is about to be written, which must hold nothing else."""
    if not path.parent.is_dir():
        raise UnreadableFile(f"There is no folder {path.parent}. Make it, or change --batch.")
    return lines_to_keep(path, RequestLine)


def write_requests(database: Database, runs: Sequence[Run], path: Path) -> int:
    """Keeps what other runs put into the file and still wait for. Gives the number of lines."""
    earlier, ours = requests_in(path), {run.id for run in runs}
    known = find_exchanges(database, (line.custom_id for line in earlier))
    done = {key for key, (run, exchange) in known.items() if run in ours or exchange.reply}
    lines = [line for line in earlier if line.custom_id not in done]
    lines += [
        RequestLine.model_validate(
            {"custom_id": each.request.key, "body": request_body(run.plan, each.request.messages)}
        )
        for run in runs
        for each in exchanges_of(database, run.id)
        if not each.reply and run.status not in ("finished", "invalid")
    ]
    if lines or earlier:
        write_lines(path, lines)
    return len(lines)


def take_results(database: Database, path: Path, note: Callable[[str], None]) -> list[int]:
    """Stores the replies, and gives the runs that they belong to.

    A request without a usable result stays pending, and goes into the next file.
    """
    lines, faults = read_lines(path, ResultLine)
    if not lines:
        raise BadInput(
            f"{faults[0] if faults else f'{path} is empty'}. --results takes a batch's output: a "
            "line for each request, with `custom_id` and `response`."
        )
    known = find_exchanges(database, (line.custom_id for line in lines.values()))
    if not known:
        raise BadInput(
            f"No `custom_id` in {path} belongs to the database at {database.location}. "
            "Set WARPSMITH_HOME to the folder with which the requests were written."
        )
    plans = {run: find_run(database, run).plan for run, _ in known.values()}
    for number, line in lines.items():
        place = f"{path}, line {number}"
        if line.custom_id not in known:
            faults.append(f"{place}: {line.custom_id[:80]!r} is not a request of this database")
            continue
        run, exchange = known[line.custom_id]
        try:
            reply = reply_in(*answer_in(line), plans[run].model or "", exchange.request.messages)
            deliver(database, line.custom_id, reply)
        except Refusal as refusal:
            if refusal.names_max_tokens:
                swap_limit_field(database, run)
            faults.append(f"{place}: {line.custom_id} failed: {refusal}")
    for fault in faults[:SHOWN_FAULTS]:
        note(f"Left out: {fault}.")
    if len(faults) > SHOWN_FAULTS:
        note(f"Left out {len(faults) - SHOWN_FAULTS} more lines of {path}.")
    if faults:
        note(
            "A request without a result is asked again. If a line was only damaged, mend it and "
            "give the file again."
        )
    return list(plans)


def answer_in(line: ResultLine) -> tuple[int, object]:
    """As the status and the body of an HTTP answer."""
    if line.response and line.response.body:
        return line.response.status_code, line.response.body
    error = line.error or "it has no `response.body`"
    return line.response.status_code if line.response else 500, {"error": error}

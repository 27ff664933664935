"""Answers a file of requests through the chat API, for a provider that has no Batch API."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Lock

from warpsmith.agent.provider.batch import answer_in
from warpsmith.agent.provider.chat import Chat
from warpsmith.agent.provider.completion import Refusal, reply_in
from warpsmith.agent.provider.lines import (
    RequestLine,
    Response,
    ResultLine,
    lines_to_keep,
    read_lines,
    write_lines,
)
from warpsmith.errors import BadInput
from warpsmith.storage.exchange import Reply


def answer(
    requests: Path, results: Path, fallback: str | None, parallel: int, note: Callable[[str], None]
) -> int:
    """Keeps the results that are there already, and gives the number of new ones."""
    asked, lines = _requests(requests), lines_to_keep(results, ResultLine)
    write_lines(results, lines)  # before anything is paid for
    done = {line.custom_id for line in lines if _has_reply(line)}
    pending = [request for request in asked if request.custom_id not in done]
    chat, lock = Chat(note), Lock()
    chat.greet()

    def answer_one(request: RequestLine) -> None:
        reply = chat.ask(request.body.model_dump(), fallback)
        with lock:
            lines.append(ResultLine(custom_id=request.custom_id, response=_response(reply)))
            write_lines(results, lines)
        note(f"Answered {request.custom_id}.")

    with ThreadPoolExecutor(parallel) as pool:
        list(pool.map(answer_one, pending))
    return len(pending)


def _requests(path: Path) -> list[RequestLine]:
    """Each once, though files that were joined may repeat some."""
    lines, faults = read_lines(path, RequestLine)
    if faults:
        cure = "Mend or delete that line" if lines else "Give the file as --batch wrote it"
        raise BadInput(f"{faults[0]}. {cure}.")
    if not lines:
        raise BadInput(
            f"{path} is empty. Its runs wait for no more replies, or it must be copied again."
        )
    found: dict[str, RequestLine] = {}
    for number, line in lines.items():
        if found.setdefault(line.custom_id, line).body != line.body:
            raise BadInput(
                f"{path}, line {number}: an earlier request has the same `custom_id` and another "
                "body. Delete one of them."
            )
    return list(found.values())


def _has_reply(line: ResultLine) -> bool:
    with suppress(Refusal):
        return bool(reply_in(*answer_in(line), model="", messages=()))
    return False


def _response(reply: Reply) -> Response:
    """Made anew, since the provider's own may echo the key."""
    if reply.overflow == "refused":
        return Response(status_code=413, body={"error": {"message": reply.text}})
    if reply.is_filtered:
        error = {"message": reply.text, "type": "content_filter"}
        return Response(status_code=400, body={"error": error})
    message = {"role": "assistant", "content": reply.text}
    choice = {"message": message, "finish_reason": "length" if reply.cut_off else "stop"}
    usage = reply.model_dump(include={"prompt_tokens", "completion_tokens", "cost"})
    body = {
        "model": reply.model,
        "choices": [choice],
        "usage": None if reply.is_estimated else usage,
    }
    return Response(body=body)

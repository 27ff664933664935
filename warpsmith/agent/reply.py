"""Finds the candidate in a model's reply."""

import re
from textwrap import dedent

from warpsmith.evaluators.evaluation import Evaluation
from warpsmith.storage.exchange import Reply

_OPENING = re.compile(r"( {0,8})(`{3,})\s*(\w*).*")
_DEFINES_RUN = re.compile(r"^(def run\b|run\s*=)", re.MULTILINE)
_SUBJECT = "the reply"


class NoCode(Exception):
    pass


def holds_code(evaluation: Evaluation) -> bool:
    """Whether a candidate's source is a file, and not the text of a reply that had none."""
    return not evaluation.reason.startswith(_SUBJECT)


def code_in(reply: Reply) -> str:
    """The last fenced block that defines run(), or else the last Python one."""
    if reply.is_filtered:
        raise NoCode(f"{_SUBJECT} is the provider's refusal: {reply.text}")
    answer = reply.text.replace("\r\n", "\n").rpartition("</think>")[2].partition("<think>")[0]
    blocks, unclosed = _python_blocks(answer)
    # Whole code ahead of a cut is a draft, or reasoning whose opening tag the server left out.
    if reply.cut_off or unclosed or not answer.strip():
        raise NoCode(
            f"{_SUBJECT} was cut off before its code ended. Write less, and the code first"
        )
    if whole := [block for block in blocks if _DEFINES_RUN.search(block)]:
        return whole[-1]
    if blocks:
        return blocks[-1]
    if _DEFINES_RUN.search(answer):
        return answer
    raise NoCode(f"{_SUBJECT} holds no ```python block")


def _python_blocks(text: str) -> tuple[list[str], bool]:
    blocks: list[str] = []
    lines: list[str] = []
    opening: re.Match[str] | None = None
    for line in text.split("\n"):
        if opening is None:
            opening, lines = _OPENING.fullmatch(line), []
        elif line.strip().startswith(opening[2]) and not line.strip().strip("`"):
            if opening[3].lower() in ("", "py", "python", "python3", "triton"):
                block = "\n".join(lines) + "\n"
                blocks.append(dedent(block) if opening[1] else block)
            opening = None
        else:
            lines.append(line)
    return blocks, opening is not None

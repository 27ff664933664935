"""Finds the candidate in a model's reply."""

import re
from textwrap import dedent

from warpsmith.storage.records import Reply

_OPENING = re.compile(r"( {0,8})(`{3,})\s*(\w*).*")
_DEFINES_RUN = re.compile(r"^(def run\b|run\s*=)", re.MULTILINE)


class NoCode(Exception):
    pass


def code_in(reply: Reply) -> str:
    """The last fenced block that defines run(), or else the last Python one."""
    answer = reply.text.replace("\r\n", "\n").rpartition("</think>")[2].partition("<think>")[0]
    blocks, unclosed = _python_blocks(answer)
    whole = [block for block in blocks if _DEFINES_RUN.search(block)]
    if whole:
        return whole[-1]
    if reply.cut_off or unclosed or not answer.strip():
        raise NoCode("the reply was cut off before its code ended. Write less, and the code first")
    if blocks:
        return blocks[-1]
    if _DEFINES_RUN.search(answer):
        return answer
    raise NoCode("the reply holds no ```python block")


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

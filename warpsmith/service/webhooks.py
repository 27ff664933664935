"""Posts notices to their webhooks."""

import json
import logging

import httpx

from warpsmith.storage.database import Database
from warpsmith.storage.notices import Notice, settle, take_notice

TIMEOUT_SECONDS = 5
# Slack reads <...> in a text as a link or a mention, and a reason may quote a model.
_PLAIN = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_log = logging.getLogger(__name__)


def send_notice(database: Database) -> None:
    """One at a time, so that a slow webhook does not hold up the service's end."""
    if notice := take_notice(database):
        if failure := _post(notice):
            _log.warning("A webhook failed", extra={"job": notice.job, "reason": failure})
        settle(database, notice, failure)


def _post(notice: Notice) -> str:
    """Why it failed. That never quotes the URL, which is often a secret."""
    text = notice.body["text"].encode(errors="replace").decode().translate(_PLAIN)
    body = json.dumps({**notice.body, "text": text})
    headers = {"Content-Type": "application/json"}
    try:
        with httpx.stream(
            "POST", notice.url, content=body, headers=headers, timeout=TIMEOUT_SECONDS
        ) as response:
            return "" if response.is_success else f"it answered {response.status_code}"
    except Exception as error:  # a wrong proxy or certificate file raises none of httpx's own
        return f"it could not be reached ({type(error).__name__})"

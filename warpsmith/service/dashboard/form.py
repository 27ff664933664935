"""The form for a job or a schedule. Each fault is told beside its field."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import Depends, Request, Response
from pydantic import ValidationError

from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, suggestion
from warpsmith.kernels.catalog import op_names
from warpsmith.service.access import MOST_BYTES
from warpsmith.service.dashboard import links
from warpsmith.service.dashboard.rendering import can_write, page, see
from warpsmith.service.dashboard.uploads import file_named, files_in, main_file
from warpsmith.serving.access import sentence_of
from warpsmith.storage.cron import next_time, zones
from warpsmith.storage.plan import Plan
from warpsmith.storage.row import now
from warpsmith.storage.runners import live_runners
from warpsmith.storage.schedules import NewSchedule
from warpsmith.storage.work import Submission

S = TypeVar("S", bound=Submission)

MOST_UPLOADS = 20_000  # a folder comes whole, with its caches and its history
DEFAULTS = {"source": "op", "needs_approval": "on", "cron": "0 3 * * *", "zone": "UTC"}
_PRICES = ("prompt_price", "reply_price")
_TARGETS = {"op": "op", "model": "hub_name", "files": "files"}
"""The field that holds the target, for each source."""
_PLAINER = {
    "missing": "Fill this in.",
    "int_parsing": "Give a whole number.",
    "float_parsing": "Give a number, like 2.5.",
}
"""In place of pydantic's messages."""
_NOT_AS_TYPED = {"target", "own", "files", "workloads", "price", "for_serving", "needs_approval"}


@dataclass
class Form:
    typed: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    def parsed(self, kind: type[S]) -> S | None:
        """None if there are faults."""
        given = {name: text.strip() for name, text in self.typed.items() if text.strip()}
        values: dict[str, object] = {n: given[n] for n in given.keys() & kind.model_fields.keys()}
        values = {name: value for name, value in values.items() if name not in _NOT_AS_TYPED}
        source = given["source"] if given.get("source") in _TARGETS else "op"
        values |= self._target(source, given) | self._search(given)
        if issubclass(kind, NewSchedule):
            with self.blaming("zone"):
                next_time(DEFAULTS["cron"], given.get("zone", "UTC"), now())
            with self.blaming("cron"):
                next_time(given.get("cron", ""), "UTC", now())
        try:
            submission = kind.model_validate(values)
        except ValidationError as error:
            is_explained = bool(self.faults)
            for fault in error.errors():
                name, *rest = fault["loc"] or ("target",)
                message = sentence_of(fault)
                message = re.sub(r"^(Input|String|Tuple|Dictionary) should", "It must", message)
                place = _PRICES[rest == [1]] if name == "price" else str(name)
                if name != "target" or not is_explained:
                    self.faults.setdefault(
                        _TARGETS[source] if name == "target" else place,
                        _PLAINER.get(fault["type"], message),
                    )
            return None
        return None if self.faults else submission

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.faults.setdefault(name, str(error))

    def _target(self, source: str, given: dict[str, str]) -> dict[str, object]:
        if source == "op":
            if (op := given.get("op", "")) not in op_names():
                self.faults["op"] = f"Choose one of the built-in ops.{suggestion(op, op_names())}"
            return {"target": op}
        if source == "model":
            if "/" not in (name := given.get("hub_name", "")):
                self.faults["hub_name"] = "Give a name like OWNER/NAME, or the path of a folder."
            return {"target": name, "for_serving": "for_serving" in given}
        values: dict[str, object] = {"files": self.files}
        if not self.files:
            self.faults.setdefault("files", "Choose a context file, with the files it imports.")
            return values
        with self.blaming("main_file"):
            main = given.get("main_file")
            values["target"] = file_named(main, self.files) if main else main_file(self.files)
        with self.blaming("own"):
            values["own"] = file_named(given["own"], self.files) if "own" in given else None
        return values

    def _search(self, given: dict[str, str]) -> dict[str, object]:
        """The messages of `Submission` for these would name the command's options."""
        workloads = list(filter(None, map(str.strip, given.get("workloads", "").splitlines())))
        for line in workloads:
            try:
                Variant.parse(workloads=[line])
            except BadInput:
                cure = "Name each axis once with its size, as in tokens=8,hidden=4096."
                self.faults.setdefault("workloads", f"{line!r} is no workload. {cure}")
        try:
            Variant.parse(given.get("dtype"))
        except BadInput:
            self.faults["dtype"] = "Choose one of these."
        if "fallback_model" in given and "model" not in given:
            self.faults["model"] = "A fallback needs a model to stand in for. Name that here."
        is_priced = bool(given.keys() & {*_PRICES, "max_cost"})
        for name in _PRICES:
            if is_priced and name not in given:
                self.faults[name] = "The cost is worked out from both prices. Give this one too."
        return {
            "workloads": workloads,
            "needs_approval": "needs_approval" in given,
            "price": [given.get(name, 0) for name in _PRICES] if is_priced else None,
        }


async def _sent(request: Request) -> Form:
    async with request.form(max_files=MOST_UPLOADS, max_part_size=MOST_BYTES) as data:
        form = Form({n: text for n, text in data.items() if isinstance(text, str) and n != "kept"})
        if form.typed.get("source") == "files":
            with form.blaming("files"):
                form.files = await files_in(data)
    return form


SentForm = Annotated[Form, Depends(_sent)]


def form_page(request: Request, template: str, form: Form | None = None) -> Response:
    """Whoever could not send it signs in first, so that nothing is typed in vain."""
    if not can_write(request):
        return see(links.sign_in(request))
    form = form or Form(DEFAULTS | dict(request.query_params))
    offers = (offer for each in live_runners(request.app.state.database) for offer in each.offers)
    return page(
        request,
        template,
        422 if form.faults else 200,
        form=form,
        kept=json.dumps(form.files),
        ops=op_names(),
        usual=Plan(),
        devices=["cpu", "cuda", *sorted({offer.kind for offer in offers})],
        zones=zones(),
    )

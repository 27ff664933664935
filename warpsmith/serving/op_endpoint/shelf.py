"""The ops that are served. It follows the database, and swaps one in only once it is warm."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

import torch

from warpsmith.context.text import summary
from warpsmith.errors import BadInput, EngineFailed, UnknownName, suggestion
from warpsmith.kernels.toolchain import device_kind
from warpsmith.serving.op_endpoint.limits import Limited, Limits
from warpsmith.serving.op_endpoint.op import Op, Surroundings
from warpsmith.storage.database import Database
from warpsmith.storage.deployments import Deployment, Outcome, add_deployment
from warpsmith.storage.queries import find_release
from warpsmith.storage.releases import standing_by_number

ENDPOINT = "serve-ops"
POLL_SECONDS = 1.0


class Shelf:
    def __init__(
        self,
        database: Database,
        device: torch.device,
        names: Sequence[str],
        pins: Mapping[str, int],
        limits: Limits,
        note: Callable[[str], None],
    ) -> None:
        """Without names it serves all that have releases, and those that get their first later."""
        self.ops: Mapping[str, Op] = {}
        """Replaced as a whole, so that other threads can read it."""
        self.kind, self.pins = device_kind(device), pins
        self._database, self._names, self._note = database, names, note
        self._surroundings = Surroundings(device, limits, note, ThreadPoolExecutor(1))
        self._wanted: dict[str, int | None] = {}
        self._warming: dict[str, Future[Op]] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def open(self) -> None:
        """Returns when every op is warm."""
        self._require_known_names()
        with Limited(Limits()):  # its first use imports for a second or two
            torch.ones(1).add(1)
        self.settle()
        for name in (*self._names, *self.pins):
            op = self.ops.get(name)
            if not op or (name in self.pins and op.number != (self.pins[name] or None)):
                raise EngineFailed(f"{name} cannot be served as asked, for the reason above.")
        if not self.ops:
            self._note(f"There is no release for {self.kind} yet. Each is served once it is made.")
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        self._surroundings.compiler.shutdown(wait=False, cancel_futures=True)

    def settle(self) -> None:
        """Until what the database now asks for is live, or has failed."""
        self.poll()
        while self._warming:
            wait(self._warming.values())
            self.poll()

    def poll(self) -> None:
        """Never waits for a warm-up, so that none delays a rollback."""
        for name, stands in standing_by_number(self._database, self.kind).items():
            if self._names and name not in self._names:
                continue
            current = max((number for number in stands if stands[number]), default=0)
            wanted, live = self.pins.get(name, current), self.ops.get(name)
            if live and live.number and not (stands.get(live.number) or name in self.pins):
                self._note(f"{name}: release {live.number} was rolled back.")
                self.ops = {**self.ops, name: (live := Op(live.source, self._surroundings))}
            if wanted != self._wanted.get(name):
                self._begin(name, wanted, max(stands), live)
            if (warming := self._warming.get(name)) and warming.done():
                self._finish(name, wanted, self._warming.pop(name))

    def _follow(self) -> None:
        complaint = ""
        while not self._closing.wait(POLL_SECONDS):
            try:
                self.poll()
                complaint = ""
            except Exception as error:  # without this thread, no rollback would ever arrive
                if complaint != (complaint := summary(error)):
                    self._note(f"{complaint} The endpoint goes on as it is.")

    def _begin(self, name: str, number: int, last: int, live: Op | None) -> None:
        """Where no release stands, the last one says what the op is."""
        release = find_release(self._database, name, self.kind, number or last)
        assert release
        self._wanted[name] = number
        if overtaken := self._warming.pop(name, None):
            overtaken.cancel()
        if not live:
            try:
                self.ops = {**self.ops, name: Op(release.context, self._surroundings)}
            except Exception as error:  # of the context's own code
                self._note(f"{name} is not served, since its context fails: {summary(error)}")
                return
        if number and number != (live and live.number):
            self._note(f"{name}: warming up release {number}.")
            work = partial(Op.warmed_up, release, self._surroundings)
            self._warming[name] = self._surroundings.compiler.submit(work)

    def _finish(self, name: str, number: int, warmed: Future[Op]) -> None:
        outcome: Outcome
        if error := warmed.exception():
            outcome, reason = "refused", f"Its warm-up failed: {summary(error)}"
        else:
            outcome, reason = "live", "Its kernels are warm."
            self.ops = {**self.ops, name: warmed.result()}
        self._note(f"{name}: release {number} is {outcome}. {reason}")
        decision = Deployment(
            endpoint=ENDPOINT,
            device_kind=self.kind,
            releases={name: number},
            outcome=outcome,
            reason=reason,
            speedup=None,
        )
        add_deployment(self._database, decision)

    def _require_known_names(self) -> None:
        known, listing = standing_by_number(self._database, self.kind), "`warpsmith releases`"
        for name in (*self._names, *self.pins):
            if name not in known:
                raise UnknownName(
                    f"{name!r} has no release on {self.kind}.{suggestion(name, known)} "
                    f"{listing} lists them, and --device chooses another device."
                )
        for name, number in self.pins.items():
            if self._names and name not in self._names:
                raise BadInput(f"--pin names {name}, which is not served. Add it to the names.")
            if number and number not in known[name]:
                raise UnknownName(
                    f"{name} has no release {number} on {self.kind}. {listing} lists them."
                )

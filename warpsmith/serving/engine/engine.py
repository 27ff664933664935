"""The loop: take requests, launch a step, hand out the tokens of the one before."""

import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import numpy as np
import torch

from warpsmith.context.text import summary
from warpsmith.errors import BadInput, EngineFailed, WarpsmithError
from warpsmith.serving.engine.batch import uploaded
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.network import Network
from warpsmith.serving.engine.sampler import Samples, sample
from warpsmith.serving.engine.scheduler import Scheduler, Step
from warpsmith.serving.engine.updates import Updates
from warpsmith.serving.engine.wanted import numbers_of
from warpsmith.serving.messages import Cancel, Limits, Note, Report, Status, Token
from warpsmith.storage.database import Database
from warpsmith.storage.endpoints import add_start
from warpsmith.tracing.model.hub import load_model
from warpsmith.tracing.model.traffic import Subject

RUNS_AHEAD = {"cuda": True, "cpu": False}  # a CPU's step is over when its launch returns


class Engine:
    def __init__(self, connection: Connection, geometry: Geometry, database: Database) -> None:
        self._connection, self._geometry = connection, geometry
        subject = Subject(geometry.settings.model, random_weights=geometry.settings.random_weights)
        model = load_model(
            subject, geometry.config, torch.device(geometry.device.type), geometry.dtype
        )
        ends = model.generation_config.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])
        self._network = Network(model, geometry)
        self._scheduler = Scheduler(geometry.shapes, geometry.pages, geometry.config.vocab_size)
        self._updates = Updates(self._network, database, lambda text: connection.send(Note(text)))
        self._status = Status()
        add_start(database, geometry.name, geometry.device.kind, geometry.settings.model_dump())

    def run(self) -> None:
        geometry, updates = self._geometry, self._updates.work()
        self._report([])
        self._connection.send(
            Limits(
                geometry.device.kind,
                geometry.config.vocab_size,
                geometry.max_context,
                geometry.pages,
            )
        )
        pause, earlier = 0.0, None
        with closing(self._updates):
            while self._receive(0 if self._scheduler.sequences or earlier else pause):
                step = self._scheduler.next_step()
                samples = self._launch(step) if step else None
                if RUNS_AHEAD[geometry.device.type]:
                    samples, earlier = earlier, samples
                self._report(self._tokens_in(samples) if samples else [])
                rollbacks, pause = self._updates.rollbacks, next(updates) or 0
                if self._updates.rollbacks > rollbacks:
                    self._scheduler.restart()

    def _receive(self, timeout: float) -> bool:
        """False once the server has said to stop."""
        while self._connection.poll(timeout):
            if (message := self._connection.recv()) is None:
                return False
            if isinstance(message, Cancel):
                self._scheduler.remove(message.key)
            else:
                self._scheduler.add(*message)
            timeout = 0
        return True

    def _launch(self, step: Step) -> Samples | None:
        runner, network = self._updates.live, self._network
        self._updates.served[step.batch.shape] += 1
        if stale := self._scheduler.stale_pages():
            network.clear(stale)
        logits = runner.logits(step.batch)
        if not step.answered:
            return None
        tokens, samples = sample(logits, step.answered, runner.ops.top_p, self._updates.eager.top_p)
        seats = np.array([each.seat for each in step.answered]) + self._geometry.config.vocab_size
        network.tokens.index_copy_(0, uploaded(seats, network.device), tokens[: len(seats)])
        return samples

    def _tokens_in(self, samples: Samples) -> list[tuple[int, Token]]:
        tokens = []
        for sequence, token in samples.read():
            if sequence.key not in self._scheduler.sequences:  # it has ended since the launch
                continue
            sequence.tokens.append(token.id)
            sequence.unknown -= 1
            is_end = token.id in self._ends and not sequence.generation.ignore_eos
            if is_end or not sequence.left:
                token = token._replace(finish="stop" if is_end else "length")
                self._scheduler.remove(sequence.key)
            tokens.append((sequence.key, token))
        return tokens

    def _report(self, tokens: list[tuple[int, Token]]) -> None:
        scheduler, live = self._scheduler, self._updates.live
        status = Status(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting),
            used_pages=self._geometry.pages - len(scheduler.free_pages),
            preemptions=scheduler.preemptions,
            releases=numbers_of(live.releases),
            speedup=live.speedup,
        )
        if tokens or status != self._status:
            self._connection.send(Report(tokens, status))
            self._status = status


def serve(connection: Connection) -> None:
    """Until the server says to stop, or is gone. Its first message is the settings."""
    with connection, suppress(EOFError, ConnectionError), torch.no_grad():
        try:
            with closing(Database()) as database:
                Engine(connection, Geometry.of(connection.recv()), database).run()
        except (EOFError, ConnectionError):
            raise
        except WarpsmithError as error:
            connection.send(error)
        except torch.OutOfMemoryError:
            cure = "Lower --cache-tokens, --max-context or --max-batch, or use --dtype bf16."
            connection.send(BadInput(f"The model and its cache do not fit the device. {cure}"))
        except Exception as error:
            traceback.print_exc()
            connection.send(EngineFailed(f"The engine failed: {summary(error)}."))

"""The errors that end a command. Each message names the cause and the cure."""

from collections.abc import Iterable
from difflib import get_close_matches


class WarpsmithError(Exception):
    exit_status: int


class BadInput(WarpsmithError):
    """Something that the user typed or wrote."""

    exit_status = 2


class UnknownName(BadInput):
    pass


class UnreadableFile(BadInput):
    pass


class BrokenContext(BadInput):
    pass


class InvalidTask(BadInput):
    """The context loads, but no verdict on it would mean anything."""


class NoGpu(BadInput):
    pass


class NoDevice(BadInput):
    """None is of the kind that was asked for."""


class Conflict(BadInput):
    """It would be right at another time, such as cancelling a job before it had ended."""


class MissingKey(BadInput):
    pass


class RunIsBusy(BadInput):
    pass


class CannotTrace(BadInput):
    pass


class Unsupported(BadInput):
    pass


class CannotExport(BadInput):
    pass


class InfraError(WarpsmithError):
    """Something about the machine or a service. It never counts against a candidate."""

    exit_status = 3


class MissingCompiler(InfraError):
    pass


class NoSandbox(InfraError):
    pass


class Disturbed(InfraError):
    """The device was in other use, or throttled, for as long as the judge waited."""


class ProviderFailed(InfraError):
    pass


class EngineFailed(InfraError):
    pass


class Overloaded(InfraError):
    pass


class ServiceFailed(InfraError):
    pass


class StorageFailed(InfraError):
    pass


class LeaseLost(StorageFailed):
    """The job is no longer this process's, so it may write nothing more."""


class WorkerFailed(InfraError):
    pass


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = get_close_matches(typed.lower(), list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""

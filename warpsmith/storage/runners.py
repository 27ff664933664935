"""The service processes that are alive, and the devices that each can reach."""

from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from warpsmith.evaluators.offer import Offer, fits
from warpsmith.storage.database import Database, clock
from warpsmith.storage.service_tables import RunnerRow
from warpsmith.value import Value


class Runner(Value, frozen=True):
    name: str
    slots: int
    """How many jobs it runs at a time."""
    offers: tuple[Offer, ...] = ()
    problem: str = ""
    """Why it knows of no devices."""
    created: datetime | None = None

    def serves(self, device: str | None) -> bool:
        return any(fits(device, each.type, each.kind) for each in self.offers if not each.problem)


def report_alive(database: Database, runner: Runner, seconds: float) -> None:
    with database.transaction() as session:
        time = clock(session)
        session.execute(delete(RunnerRow).where(RunnerRow.until < time - timedelta(days=1)))
        row = session.scalar(select(RunnerRow).filter_by(name=runner.name))
        row = row or RunnerRow(name=runner.name, slots=runner.slots)
        row.offers = [offer.model_dump(mode="json") for offer in runner.offers]
        row.problem, row.until = runner.problem, time + timedelta(seconds=seconds)
        session.add(row)


def report_gone(database: Database, name: str) -> None:
    with database.transaction() as session:
        session.execute(delete(RunnerRow).filter_by(name=name))


def live_runners(database: Database) -> list[Runner]:
    with database.reading() as session:
        return runners_in(session)


def runners_in(session: Session) -> list[Runner]:
    query = select(RunnerRow).where(RunnerRow.until >= clock(session)).order_by(RunnerRow.id)
    return [Runner.model_validate(row, from_attributes=True) for row in session.scalars(query)]


def why_unserved(runners: list[Runner], device: str | None) -> str:
    """Empty if some runner has such a device."""
    if any(runner.serves(device) for runner in runners):
        return ""
    if not runners:
        return "No service takes jobs. Start `warpsmith service`, without `--jobs 0`."
    offers = [offer for runner in runners for offer in runner.offers]
    problems = [f"{o.node}: {o.problem}" for o in offers if fits(device, o.type, o.kind)]
    if problems := problems or [runner.problem for runner in runners if runner.problem]:
        return problems[0]
    kinds = ", ".join(sorted({offer.kind for offer in offers})) or "none"
    return (
        f"No device fits {device or 'any job'!r}. The devices are: {kinds}. "
        "It waits until one joins. Or cancel it, and ask for another."
    )

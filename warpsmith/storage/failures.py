"""Whose fault it is that a job failed."""

from typing import Literal

from sqlalchemy import select

from warpsmith.storage.database import Database
from warpsmith.storage.leases import MOST_FAILURES
from warpsmith.storage.service_tables import JobRow


def failure_of(database: Database, job: int) -> Literal["invalid_task", "infra_error"]:
    """Bad input ends a job at once. Anything else is tried again until the tries run out."""
    with database.reading() as session:
        failures = session.scalar(select(JobRow.failures).filter_by(id=job)) or 0
        return "infra_error" if failures >= MOST_FAILURES else "invalid_task"

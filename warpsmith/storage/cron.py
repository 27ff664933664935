"""When a cron expression next falls due."""

from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from warpsmith.errors import BadInput, suggestion

_FIELDS = "minute, hour, day of the month, month and day of the week"


@cache
def zones() -> list[str]:
    return sorted(available_timezones() - {"localtime"})  # which differs from machine to machine


def next_time(cron: str, zone: str, after: datetime) -> datetime:
    """A time of day that the clocks skip falls due when they jump. One that they repeat, once."""
    if zone not in zones():
        hint = suggestion(zone, zones()) or " They are named like Europe/Berlin."
        raise BadInput(f"There is no time zone {zone!r}.{hint}")
    try:
        if len(cron.split()) != 5:  # CronSim takes a sixth, and then ignores daylight saving
            raise CronSimError("Wrong number of fields")
        times = (each.astimezone(UTC) for each in CronSim(cron, after.astimezone(ZoneInfo(zone))))
        # Asked during a repeated hour, it may answer with that hour's first pass.
        return next(each for each in times if each > after)
    except CronSimError as error:
        raise BadInput(
            f"{cron!r} is no cron expression: {str(error).lower()}. Give the {_FIELDS}, as in "
            "'0 3 * * *' for every night at three."
        ) from None
    except StopIteration:
        raise BadInput(f"{cron!r} never falls due. Check its day and its month.") from None


def in_words(cron: str) -> str:
    return CronSim(cron, datetime.now(UTC)).explain()

"""How figures and times are written. Each is a filter in the templates."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from warpsmith.storage.cron import zones
from warpsmith.storage.row import now

NONE = "–"
_SPACE = "\N{NO-BREAK SPACE}"
_SPANS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def in_units(value: float, units: tuple[str, ...], is_round: bool = False) -> str:
    """Each unit is a thousand of the one before it."""
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{f'{value:.3g}' if is_round and value < 1000 else figure(value)}{_SPACE}{units[0]}"


def duration(microseconds: float | None, is_round: bool = False) -> str:
    return NONE if microseconds is None else in_units(microseconds, ("µs", "ms", "s"), is_round)


def times(speedup: float | None) -> str:
    return NONE if speedup is None else f"{figure(speedup)}×"


def percent(share: float | None) -> str:
    if share is None:
        return NONE
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def dollars(cost: float | None) -> str:
    return NONE if cost is None else f"${cost:,.{4 if 0 < cost < 0.1 else 2}f}"


def number(count: int) -> str:
    return f"{count:,}"


def weight(value: float) -> str:
    """Often a count of calls, and sometimes a share."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def span(seconds: float, units: int = 2) -> str:
    """In its largest units."""
    left, parts = round(seconds), list[str]()
    for unit, size in _SPANS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{_SPACE}{unit}" if count else "")
    return " ".join(filter(None, parts[:units])) or f"0{_SPACE}s"


def from_now(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    if abs(seconds) < 60:
        return "just now" if seconds >= 0 else "within a minute"
    if abs(seconds) > 30 * 86400:
        return f"{moment.day} {moment:%b %Y}"
    return f"{span(seconds, 1)} ago" if seconds > 0 else f"in {span(-seconds)}"


def in_zone(moment: datetime, zone: str = "UTC") -> str:
    """In UTC if this machine does not know the zone."""
    local = moment.astimezone(ZoneInfo(zone) if zone in zones() else UTC)
    return f"{local:%a} {local.day} {local:%b %Y, %H:%M %Z}"


def settings(config: Mapping[str, object] | None) -> str:
    return " ".join(f"{key}={value}" for key, value in (config or {}).items())


def quoted_parts(message: str) -> list[str]:
    """Every second one stood between backticks, as commands do in messages."""
    return re.split(r"`([^`\n]+)`", message)


FILTERS = (
    *(duration, times, percent, dollars, number, weight, counted),
    *(span, from_now, in_zone, settings, quoted_parts),
)

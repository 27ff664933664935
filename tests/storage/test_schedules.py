from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from warpsmith.errors import Conflict, UnknownName
from warpsmith.storage.cron import next_time
from warpsmith.storage.jobs import cancel_job, find_job, list_jobs, retry_job
from warpsmith.storage.schedules import (
    NewSchedule,
    add_schedule,
    find_schedule,
    list_schedules,
    queue_due,
    remove_schedule,
    run_now,
    set_paused,
)

DAY = timedelta(days=1)


def nightly(**fields):
    return NewSchedule(**{"name": "nightly", "target": "softmax", "cron": "0 3 * * *", **fields})


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "after", "due"),
    [
        ("0 9 * * *", "2026-03-28 08:00", "2026-03-29 07:00"),  # a day of 23 hours
        ("30 2 * * *", "2026-03-28 01:30", "2026-03-29 01:00"),  # 2:30 is skipped, so at 3:00
        ("30 2 * * *", "2026-03-29 01:00", "2026-03-30 00:30"),
        ("30 2 * * *", "2026-10-24 00:30", "2026-10-25 00:30"),  # 2:30 comes twice
        ("30 2 * * *", "2026-10-25 00:30", "2026-10-26 01:30"),
        ("30 2 * * *", "2026-10-25 01:10", "2026-10-26 01:30"),  # asked at the second 2:10
        ("0 * * * *", "2026-10-25 00:00", "2026-10-25 01:00"),  # every hour means both
    ],
)
def test_times_are_right_when_the_clocks_change(cron, after, due):
    assert next_time(cron, "Europe/Berlin", utc(after)) == utc(due)


@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "America/Havana"]),
    st.integers(0, 3),
    st.integers(0, 59),
    st.integers(0, 7200),
)
def test_a_daily_time_falls_due_once_on_each_day_of_a_year(zone, hour, minute, lateness):
    time, days = datetime(2026, 1, 1, tzinfo=ZoneInfo(zone)) - timedelta(seconds=1), []
    for _ in range(365):
        due = next_time(f"{minute} {hour} * * *", zone, time)
        days.append(due.astimezone(ZoneInfo(zone)).timetuple().tm_yday)
        time = due + timedelta(seconds=lateness)
    assert days == list(range(1, 366))


def test_a_schedule_catches_up_once_after_downtime(database):
    due = add_schedule(database, nightly(max_seconds=600, priority=2), "me").due
    assert queue_due(database, due - timedelta(seconds=1)) == []
    with ThreadPoolExecutor(4) as pool:
        queued = list(pool.map(lambda _: queue_due(database, due + 9.5 * DAY), range(4)))
    [job] = list_jobs(database)
    assert sorted(queued) == [[], [], [], [job.id]]
    assert (job.schedule, job.priority, job.work.max_seconds) == ("nightly", 2, 600)
    assert job.work.plan().needs_approval
    assert find_schedule(database, "nightly").due == due + 10 * DAY


def test_the_jobs_of_a_schedule_never_overlap(database):
    due = add_schedule(database, nightly(), "me").due
    [first] = queue_due(database, due)
    assert queue_due(database, due + DAY) == []
    assert find_schedule(database, "nightly").skipped == due + DAY
    with pytest.raises(Conflict, match="never overlap"):
        run_now(database, "nightly", "me")
    cancel_job(database, first, "me")
    [second] = queue_due(database, due + 2 * DAY)
    with pytest.raises(Conflict, match=f"Job {second}"):
        retry_job(database, first, "me")


def test_a_paused_schedule_queues_nothing_even_when_it_is_replaced(database):
    due = add_schedule(database, nightly(), "me").due
    set_paused(database, "nightly", True)
    with pytest.raises(Conflict, match="already"):
        add_schedule(database, nightly(), "me")
    add_schedule(database, nightly(target="rmsnorm"), "me", replace=True)
    assert queue_due(database, due + DAY) == []
    resumed = set_paused(database, "nightly", False)
    assert (resumed.work.target, resumed.due >= due) == ("rmsnorm", True)


def test_a_removed_schedule_leaves_its_jobs(database):
    add_schedule(database, nightly(), "me")
    job = run_now(database, "nightly", "me")
    with pytest.raises(UnknownName, match="Did you mean nightly"):
        remove_schedule(database, "nightl")
    remove_schedule(database, "nightly")
    assert list_schedules(database) == []
    assert find_job(database, job.id) == job.model_copy(update={"schedule": None})


def test_only_the_host_of_a_webhook_is_shown(database):
    schedule = add_schedule(database, nightly(webhook="https://me:secret@a.test/secret"), "me")
    assert schedule.webhook_host == "a.test"
    assert "secret" not in schedule.model_dump_json()


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 3 * * *"}, "wrong number of fields"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"zone": "Europe/Berln"}, "Did you mean Europe/Berlin"),
        ({"zone": "../../etc/passwd"}, "no time zone"),
        ({"name": "a/b"}, "no slash"),
        ({"name": ".."}, "start with a letter"),
    ],
)
def test_a_wrong_schedule_is_refused(fields, cure):
    with pytest.raises(ValidationError, match=cure):
        nightly(**fields)

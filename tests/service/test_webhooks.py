from sqlalchemy import update

from warpsmith.evaluators.offer import Offer
from warpsmith.service.webhooks import send_notice
from warpsmith.storage.events import events_of
from warpsmith.storage.jobs import add_job
from warpsmith.storage.leases import claim, finish
from warpsmith.storage.notices import MOST_TRIES
from warpsmith.storage.runners import Runner
from warpsmith.storage.service_tables import NoticeRow
from warpsmith.storage.work import Submission

RUNNER = Runner(name="one", slots=1, offers=(Offer(node="n", type="cpu", kind="k", count=1),))


def fail_a_job(database, provider):
    url = f"http://127.0.0.1:{provider.server_port}/secret"
    job = add_job(database, Submission(target="softmax", webhook=url), "me")
    finish(database, claim(database, RUNNER), "failed", "<!channel> fell")
    return job.id


def send_without_a_pause(database):
    with database.transaction() as session:
        waiting = update(NoticeRow).where(NoticeRow.due.is_not(None))
        session.execute(waiting.values(due=NoticeRow.created))
    send_notice(database)


def test_a_notice_is_sent_until_it_is_taken(any_database, provider):
    job = fail_a_job(any_database, provider)
    provider.script += [None, (302, {}, {"Location": "/other"}), (200, {})]
    send_notice(any_database)
    send_notice(any_database)
    assert len(provider.requests) == 1
    for _ in range(3):
        send_without_a_pause(any_database)
    first, *others = provider.requests
    assert others == [first, first]
    assert (first["event"], first["job"], first["reason"]) == ("failure", job, "<!channel> fell")
    assert first["text"].endswith("failed. &lt;!channel&gt; fell")


def test_a_notice_is_given_up_in_the_end_and_the_log_keeps_its_url_secret(database, provider):
    job = fail_a_job(database, provider)
    provider.script += [(500, {})] * (MOST_TRIES + 1)
    for _ in range(MOST_TRIES + 1):
        send_without_a_pause(database)
    assert len(provider.requests) == MOST_TRIES
    log = [event.text for event in events_of(database, job)]
    assert log[-1].endswith("it answered 500. It was given up.")
    assert "secret" not in "".join(log)


def test_a_proxy_that_cannot_be_used_fails_only_the_notice(database, provider, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"gopher://127.0.0.1:{provider.server_port}")
    job = fail_a_job(database, provider)
    send_notice(database)
    assert "It will be sent again" in events_of(database, job)[-1].text

"""The pages on a long history."""

from collections import Counter

from sqlalchemy import event, select, text

from benchmarks.history import fill
from benchmarks.pages import addresses
from tests.service.page import Page
from warpsmith.storage.jobs import add_job, cancel_job
from warpsmith.storage.tables import RunRow
from warpsmith.storage.work import Submission


def test_no_page_does_more_work_on_a_longer_history(client, database):
    """It counts the steps of SQLite's virtual machine, which a scan of any table would show."""
    steps = Counter()

    @event.listens_for(database.engine, "checkout")
    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.update(["now"]), 10)

    def cost():
        for name, address in addresses(database).items():
            steps.clear()
            assert client.get(address).status_code == 200
            yield name, steps["now"]

    fill(database, 48 * 30)
    before = dict(cost())
    lengthen(database)
    assert {name: (before[name], n) for name, n in cost() if n > before[name] + 150} == {}


def test_paging_loses_and_repeats_no_row(client, database):
    for _ in range(51):
        add_job(database, Submission(target="softmax"), "someone")
    cancel_job(database, 30, "someone")
    left, pages = ["/jobs?status=queued"], []
    while left:
        page = Page(client.get(left.pop()))
        pages += [[int(link[6:]) for link in page.all("href") if link.startswith("/jobs/")]]
        left += [tag["href"] for tag in page.tags if tag.get("rel") == "next"]
    assert pages == [[n for n in range(51, 25, -1) if n != 30], list(range(25, 0, -1))]


def lengthen(database):
    """Puts 2,000 short copies of its first row before each table's history."""
    changes = {"digest": "n", "key": "n", "number": "-n - 99", "created": "'2001-01-01 00:00:00'"}
    changes |= dict.fromkeys(("routes", "details", "survey", "request"), "'[]'")
    changes |= {"id": "-n", "source": "''", "state": "'declined'", "job_id": "-n"}
    kept = ("schedules", "runners", "tokens", "sign_ins", "benches", "notices")
    with database.transaction() as session:
        for table in RunRow.metadata.sorted_tables:
            if table.name not in kept and session.scalar(select(table.c.id).limit(1)):
                links_to = {"run_id": "-n", "candidate_id": "-n", "evaluation_id": "-n"}
                values = ", ".join((changes | links_to).get(c.name, f'"{c.name}"') for c in table.c)
                names = ", ".join(f'"{c.name}"' for c in table.c)
                copies = (
                    "WITH RECURSIVE c(n) AS (VALUES (1) UNION SELECT n + 1 FROM c WHERE n < 2000)"
                )
                first = f"(SELECT * FROM {table.name} ORDER BY id LIMIT 1)"
                session.execute(
                    text(
                        f"{copies} INSERT INTO {table.name} ({names}) SELECT {values} FROM c, {first}"
                    )
                )

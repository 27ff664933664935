"""The pages on a long history."""

from collections import Counter

from sqlalchemy import event, text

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
    changes = dict.fromkeys(("id", "job_id", "run_id", "candidate_id", "evaluation_id"), "-n")
    changes |= dict.fromkeys(("routes", "details", "survey", "request", "source"), "'[]'")
    changes |= {"digest": "n", "key": "n", "number": "-n - 99", "state": "'declined'"}
    changes |= {"created": "'2001-01-01 00:00:00'"}
    copies = "WITH RECURSIVE c(n) AS (VALUES (1) UNION SELECT n + 1 FROM c WHERE n < 2000)"
    with database.transaction() as session:
        for table in RunRow.metadata.sorted_tables:
            if table.name not in ("schedules", "runners", "tokens"):
                names = [f'"{column.name}"' for column in table.c]
                values = ", ".join(changes.get(name.strip('"'), name) for name in names)
                rows = f"SELECT {values} FROM c, (SELECT * FROM {table.name} ORDER BY id LIMIT 1)"
                into = f"INSERT INTO {table.name} ({', '.join(names)})"
                session.execute(text(f"{copies} {into} {rows}"))

"""What `warpsmith load` prints."""

from warpsmith.serving.load.capacity import Capacity, Trial
from warpsmith.serving.load.metrics import Summary
from warpsmith.terminal.console import counted, err, out, print_json, print_table, printable

COLUMNS = ("mean", "p50", "p90", "p99", "max")


def note(text: str) -> None:
    err.print(printable(text))


def print_summary(summary: Summary, missed: list[str], as_json: bool) -> None:
    if as_json:
        print_json(summary.model_dump() | {"missed": missed})
    else:
        _print_figures(summary)
        if missed:
            out.print(f"Missed: {', '.join(missed)}.")
    _warn(summary)


def print_trial(trial: Trial) -> None:
    verdict = f"missed {', '.join(trial.missed)}" if trial.missed else "met the targets"
    tokens = f"{trial.summary.tokens_per_second:,.0f} tokens a second"
    note(f"{trial.rate:.2f} requests a second: {verdict}, with {tokens}")


def print_capacity(capacity: Capacity, as_json: bool) -> None:
    rate = capacity.requests_per_second
    shown = next((each for each in capacity.trials if each.rate == rate), capacity.trials[-1])
    if as_json:
        print_json(capacity.model_dump())
    else:
        _print_figures(shown.summary)
        if rate is None:
            out.print(f"No rate down to {shown.rate:.2f} requests a second met the targets.")
        else:
            bound = "at least " if capacity.is_lower_bound else ""
            out.print(f"Capacity: {bound}{rate:.2f} requests a second.")
    failed = [each for each in capacity.trials if each.missed]
    _warn(failed[-1].summary if failed and capacity.is_lower_bound else shown.summary)


def _print_figures(summary: Summary) -> None:
    out.print(
        f"{summary.answered} of {counted(summary.requests, 'request')} answered in "
        f"{summary.seconds:.1f} s: {summary.tokens_per_second:,.1f} tokens and "
        f"{summary.requests_per_second:.2f} requests a second."
    )
    if summary.answered:
        prompt = summary.mean_prompt_tokens
        out.print(
            f"An answer had {summary.output_tokens / summary.answered:.0f} tokens on average"
            + (f", and a prompt {prompt:.0f}.\n" if prompt else ".\n")
        )
        spreads = {
            "Time to first token": summary.ttft_ms,
            "Time per output token": summary.tpot_ms,
            "Time between tokens": summary.tbt_ms,
            "Whole answer": summary.latency_ms,
        }
        rows = [
            [name, *(f"{dict(spread)[column]:,.2f}" for column in COLUMNS)]
            for name, spread in spreads.items()
            if spread
        ]
        print_table(["ms", *COLUMNS], rows, numbers=COLUMNS)
    if index := summary.fluidity:
        deadlines = f"{summary.deadlines.first_ms:g} and {summary.deadlines.next_ms:g} ms"
        out.print(
            f"\nFluidity index, with deadlines of {deadlines}: mean {index.mean:.3f}, "
            f"median {index.p50:.3f}, worst 1% {index.p1:.3f}."
        )
    for kind, failures in summary.failures.items():
        out.print(printable(f"{failures.count} failed as {kind}: {failures.example}"))


def _warn(summary: Summary) -> None:
    if guessed := summary.counted_by.get("events"):
        note(
            f"The server gave no usage for {counted(guessed, 'answer')}, so each event counted as "
            "one token, which may be too few. Give --tokenizer to count them."
        )
    if (client := summary.client).is_the_limit:
        note(
            f"This client was itself a limit: it used {client.busy:.0%} of a core and woke up to "
            f"{client.lag_p99_ms:.0f} ms late, so the server may be faster. Give it a free core, "
            "or split the load among several."
        )

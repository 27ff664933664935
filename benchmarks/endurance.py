"""Sends `warpsmith serve` a long mix of good, bad and abandoned requests, and looks for leaks.

    python benchmarks/endurance.py [REQUESTS] [cpu|cuda]

A small random model runs with less cache and queue than its clients want. Meanwhile a release is
stored, passes the real gate, and is rolled back. The requests go on until that is over.
Greedy answers must equal Transformers'. The exit status is 1 for any fault.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import torch
import transformers
from answers import served
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer, models, pre_tokenizers

from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.ops import contexts_of
from warpsmith.serving.settings import Settings
from warpsmith.storage.database import Database
from warpsmith.storage.deployments import recent_deployments
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Route

WORDS, CONTEXT, BATCH, QUEUE, CLIENTS = 16384, 256, 8, 6, 16
PROMPTS, LONGEST_ANSWER, PATIENCE_SECONDS = 40, 48, 300
KINDS = {"greedy": 45, "sampled": 20, "abandoned": 20, "overlong": 10, "malformed": 5}
COMPLETIONS = "/v1/completions"
# NumPy sorts several times as fast as PyTorch, and sorting is most of this model's step.
TOP_P = """
import numpy as np, torch
def run(logits, p):
    probs = logits.float().softmax(-1)
    falling = torch.from_numpy(-np.sort(-probs.numpy()))
    kept = (falling.cumsum(-1) - falling < p[:, None]).sum(-1, keepdim=True)
    probs = probs * (probs >= falling.gather(-1, kept - 1))
    return probs / probs.sum(-1, keepdim=True)
"""
KERNELS = {
    "cpu": Candidate(name="numpy", source=TOP_P, origin="model"),
    "cuda": library_kernels("top_p")["cuda"],
}


def save_model(folder: Path) -> dict[str, list[str]]:
    """Gives some prompts, with the words of Transformers' greedy answer to each."""
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": WORDS}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**sizes, eos_token_id=None, initializer_range=0.2)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    answers = {}
    for length in torch.randint(1, 70, (PROMPTS,)).tolist():
        ids = model.generate(torch.randint(WORDS, (1, length)), max_new_tokens=LONGEST_ANSWER)
        text = [f"w{n}" for n in ids[0].tolist()]
        answers[" ".join(text[:length])] = text[length:]
    return answers


def store_release(folder: Path, device: DeviceType) -> str:
    """As a search would, but with times that are made up. The gate takes its own."""
    geometry = Geometry.of(Settings(model=str(folder), device=device))
    task = Task.of(contexts_of(geometry, {})["top_p"], device, timeout=1)
    ranges = {"rows": (1, BATCH), "vocab": (WORDS, WORDS)}
    times = {"time": 1, "lower_bound": 1.5, "wall": 1, "baseline_wall": 1}
    baseline = Baseline(floor=1, eager=2, compiled=2)
    lead = Lead(workload=0, baseline=baseline, evidence="clock", ranges=ranges, **times)
    entry = Entry(candidate=KERNELS[device], config={})
    route = Route(workload=task.workloads[0], runs="winner", entry=entry, lead=lead)
    with closing(Database()) as database:
        journal = Journal(database, add_run(database, "optimize", task, geometry.device, Plan()))
        journal.add_release([route])
        journal.end("finished")
    return task.context.name


def refusals() -> list[str]:
    with closing(Database()) as database:
        decisions = recent_deployments(database, limit=None)
    return [each.reason for each in decisions if each.outcome == "refused"]


class Trial:
    def __init__(self, http: httpx.AsyncClient, answers: dict[str, list[str]], count: int) -> None:
        self.http, self.answers, self.count = http, answers, count
        self.sent, self.is_changing = 0, True
        self.outcomes: Counter[str] = Counter()
        self.faults: list[str] = []

    async def metrics(self) -> dict[str, float]:
        families = text_string_to_metric_families((await self.http.get("/metrics")).text)
        return {s.name.removeprefix("warpsmith_"): s.value for f in families for s in f.samples}

    async def reaches(self, **wanted: float) -> bool:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            metrics = await self.metrics()
            if all(metrics.get(name, 0) == value for name, value in wanted.items()):
                return True
            if wanted.get("release") and (reasons := await asyncio.to_thread(refusals)):
                self.faults.append(f"The gate refused the release. {reasons[0]}")
                self.count = 0
                return False
            await asyncio.sleep(0.2)
        self.faults.append(f"The metrics never showed {wanted}.")
        return False

    async def change_releases(self, store: Callable[[], str]) -> None:
        await self.has_sent(self.count // 5)
        name = await asyncio.to_thread(store)
        print(f"A release was stored at request {self.sent}.")
        if await self.reaches(release=1):
            speedup = (await self.metrics())["speedup"]
            print(f"It was live at request {self.sent}, at {speedup:.2f}×.")
            await self.has_sent(self.sent + self.count // 5)
            words = ["-m", "warpsmith", "rollback", name, "--to", "0"]
            await (await asyncio.create_subprocess_exec(sys.executable, *words)).wait()
            if await self.reaches(release=0):
                print(f"It was rolled back at request {self.sent}.")
        self.is_changing = False

    async def has_sent(self, count: int) -> None:
        while self.sent < count:
            await asyncio.sleep(0.1)

    async def client(self) -> None:
        while self.sent < self.count or self.is_changing:
            self.sent += 1
            chance = random.Random(number := self.sent)
            [kind] = chance.choices(list(KINDS), list(KINDS.values()))
            try:
                self.outcomes[await self.request(kind, chance)] += 1
            except (AssertionError, httpx.HTTPError, LookupError, ValueError) as error:
                self.faults.append(f"Request {number}, {kind}: {error!r}")

    async def request(self, kind: str, chance: random.Random) -> str:
        prompt, most = chance.choice(list(self.answers)), chance.randint(1, LONGEST_ANSWER)
        body: dict[str, Any] = {"model": "model", "prompt": prompt, "max_tokens": most}
        body |= {"top_p": 0.9} if kind == "sampled" else {"temperature": 0}
        body["stream"] = chance.random() < 0.5
        if kind == "abandoned":
            await self.abandon(body | {"max_tokens": CONTEXT - len(prompt.split())}, chance)
            return "abandoned by the client"
        if kind == "overlong":
            body["prompt"] = "w1 " * chance.choice([CONTEXT, 50_000, 400_000])
        content = json.dumps(body)[: -1 if kind == "malformed" else None]
        response = await self.http.post(COMPLETIONS, content=content)
        if (status := response.status_code) != 200:
            allowed = {"overlong": (400, 413, 429), "malformed": (400,)}.get(kind, (429,))
            assert status in allowed and response.json()["error"]["message"], response.text
            if status == 429:
                await asyncio.sleep(chance.uniform(0, int(response.headers["retry-after"])))
            return f"refused with {status}, {'for a full queue' if status == 429 else kind}"
        words = words_in(response, body["stream"])
        assert kind in ("greedy", "sampled") and len(words) == most, words
        assert kind == "sampled" or words == self.answers[prompt][:most], words
        return f"answered, {kind}"

    async def abandon(self, body: dict[str, Any], chance: random.Random) -> None:
        """While it is sent, queued, computed or streamed."""
        url, data = self.http.base_url, json.dumps(body).encode()
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: here\r\nContent-Length: {len(data)}\r\n\r\n"
        reader, writer = await asyncio.open_connection(url.host, url.port)
        with closing(writer), suppress(TimeoutError):
            writer.write(head.encode() + data[: chance.choice([-1, *[None] * 9])])
            await asyncio.wait_for(reader.read(), chance.uniform(0, 0.5))

    async def look_for_leaks(self) -> None:
        await self.reaches(running_answers=0, waiting_answers=0, used_pages=0)
        metrics = await self.metrics()
        print("{preemptions_total:.0f} preemptions.".format(**metrics), end=" ")
        print("At the end, {used_pages:.0f} of {pages:.0f} pages are in use.".format(**metrics))
        if not (metrics["preemptions_total"] and any("429" in each for each in self.outcomes)):
            self.faults.append("The cache or the queue was never full.")
        # The first needs every page, and the second every place in the queue.
        for change in ({"max_tokens": CONTEXT - 1}, {"n": BATCH + QUEUE}):
            body = {"model": "model", "prompt": "w1"} | change
            if (response := await self.http.post(COMPLETIONS, json=body)).status_code != 200:
                self.faults.append(f"At the end, {change} got {response.text}")


def words_in(response: httpx.Response, is_stream: bool) -> list[str]:
    parts = [response.text]
    if is_stream:
        *parts, done = response.text.removeprefix("data: ").split("\n\ndata: ")
        assert done == "[DONE]\n\n", done
    choices = [json.loads(each)["choices"][0] for each in parts]
    assert choices[-1]["finish_reason"] == "length", choices[-1]
    return "".join(each["text"] for each in choices).split()


async def run(url: str, store: Callable[[], str], answers: dict[str, list[str]], count: int) -> int:
    async with httpx.AsyncClient(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as http:
        trial, start = Trial(http, answers, count), time.monotonic()
        clients = [trial.client() for _ in range(CLIENTS)]
        await asyncio.gather(trial.change_releases(store), *clients)
        print(f"{trial.sent} requests in {time.monotonic() - start:.0f} s:")
        for outcome, times in sorted(trial.outcomes.items()):
            print(f"{times:6} {outcome}")
        await trial.look_for_leaks()
    print(f"{len(trial.faults)} faults.", *trial.faults[:20], sep="\n")
    return int(bool(trial.faults))


def main(count: str = "2000", device: DeviceType = "cpu") -> int:
    with tempfile.TemporaryDirectory() as home:
        for name in ("WARPSMITH_DATABASE_URL", "WARPSMITH_API_KEYS"):
            os.environ.pop(name, None)
        os.environ["WARPSMITH_HOME"] = home
        os.environ["OMP_NUM_THREADS"] = "1"  # the clients and the server need cores too
        answers = save_model(folder := Path(home) / "small")
        sizes = ["--max-batch", BATCH, "--max-queue", QUEUE, "--chunk", 32]
        sizes += ["--max-context", CONTEXT, "--cache-tokens", CONTEXT]
        with served(folder, "--name", "model", "--device", device, *sizes) as url:
            store = partial(store_release, folder, device)
            return asyncio.run(run(url, store, answers, int(count)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

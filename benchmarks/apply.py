"""Applies the current releases to a language model, and measures what that changes and costs.

python benchmarks/apply.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import sys
import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
import transformers

import warpsmith

TOKENS = 24
CALLS, ROUNDS = 1000, 15


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The best round of each. They take turns, so that a busy machine slows all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(ROUNDS):
        for name, call in calls.items():
            seconds = timeit.timeit(call, timer=time.process_time, number=CALLS)
            best[name] = min(best[name], round(seconds / CALLS * 1e6, 1))
    return best


@torch.no_grad()
def main(name: str) -> None:
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer("The three primary colours of light are", return_tensors="pt").input_ids
    generate = partial(model.generate, ids, max_new_tokens=TOKENS, min_new_tokens=TOKENS)
    tokens, logits = generate(do_sample=False), model(ids).logits

    start = time.process_time()
    applied = warpsmith.apply(model)
    print(f"apply() took {time.process_time() - start:.1f} s")
    print("The same tokens:", torch.equal(generate(do_sample=False), tokens))
    for way, call in (("eager", model), ("compiled", torch.compile(model, fullgraph=True))):
        before = applied.kernel_calls
        difference = (call(ids).logits - logits).abs().max()
        print(f"{way}: logits within {difference:.1e}, {dict(applied.kernel_calls - before)}")
    print(applied)

    norm = model.model.norm
    part = next((each for each in applied._parts if "model.norm" in each.places), None)
    for count in (1, 32):
        x = torch.randn(1, count, model.config.hidden_size)
        if part and (rule := part.dispatcher.choose([x, norm.weight])):
            calls = {
                "original": partial(type(norm).forward, norm, x),
                "swapped": partial(norm.forward, x),
                "kernel": partial(part.dispatcher._load(rule), x, norm.weight, **rule.config),
            }
            print(f"The last norm at {count} tokens, in µs:", microseconds(calls))


if __name__ == "__main__":
    main(sys.argv[1])

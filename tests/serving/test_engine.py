"""The engine against Transformers' own generate()."""

import asyncio
import random
import time
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from warpsmith.errors import BadInput, Overloaded, Unsupported
from warpsmith.serving.engine import engine as engine_module
from warpsmith.serving.engine.sampler import draw
from warpsmith.serving.engine.shapes import PAGE, Shapes
from warpsmith.serving.messages import Generation


def prompts(*lengths):
    chance = random.Random(0)
    return [tuple(chance.choices(range(256), k=length)) for length in lengths]


def by_transformers(folder, prompt, tokens, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=tokens, do_sample=False, **options)
    return ids[0, len(prompt) :].tolist()


def ids(tokens):
    return [token.id for token in tokens]


def settled(engine):
    deadline = time.monotonic() + 60
    while (engine.status.running or engine.status.waiting) and time.monotonic() < deadline:
        time.sleep(0.01)
    return engine.status


LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"rope_parameters": LLAMA_3, "tie_word_embeddings": True, "rms_norm_eps": 0.1}),
        ("llama", {"attention_bias": True, "num_key_value_heads": 4}),
        ("mistral", {"sliding_window": 128}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 32}),
    ],
)
def test_greedy_answers_in_a_mixed_batch_are_those_of_transformers(
    start_engine, generate, small_model, device, family, changes
):
    folder, asked = small_model(family, **changes), prompts(1, 16, 33, 100, 7)
    engine = start_engine(folder, device=device, max_batch=4)
    answers = generate(engine, *(Generation(prompt, 20, temperature=0) for prompt in asked))
    assert list(map(ids, answers)) == [by_transformers(folder, prompt, 20) for prompt in asked]


@given(st.integers(1, 70), st.integers(16, 600), st.integers(2, 3000))
def test_every_step_of_a_moderate_size_has_a_graph(batch, chunk, context):
    shapes = Shapes(batch, chunk, context)
    whole = shapes.chunks[-1]
    met = {shapes.prefill(last % whole + 1, last - last % whole) for last in range(context)}
    met |= {shapes.decode(1 + length % batch, length) for length in range(1, context + 1)}
    assert met <= set(shapes.graphed())


@pytest.mark.parametrize(
    ("chunk", "context", "largest"),
    [
        (512, 8192, 512 * 8192),
        (512, 131072, 512 * 8192),
        (8192, 32768, 512 * 8192),
        (1024, 1000, 0),
    ],
)
def test_no_graph_holds_a_huge_mask_or_one_that_no_prompt_needs(chunk, context, largest):
    prefills = [each for each in Shapes(32, chunk, context).graphed() if each.phase == "prefill"]
    assert max(each.rows * each.slots * PAGE for each in prefills) == largest


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_a_full_cache_changes_no_answer_and_loses_no_page(
    start_engine, generate, monkeypatch, runs_ahead
):
    monkeypatch.setitem(engine_module.RUNS_AHEAD, "cpu", runs_ahead)
    asked = [
        Generation(prompt, 60, temperature=n % 2, top_p=0.9, seed=n, ignore_eos=n > 2)
        for n, prompt in enumerate(prompts(5, 40, 17, 32, 1, 68, 16))
    ]
    engine = start_engine(cache_tokens=128)
    alone = [generate(engine, each)[0] for each in asked]
    assert not engine.status.preemptions
    assert generate(engine, *asked) == alone
    assert (settled(engine).used_pages, engine.status.preemptions > 0) == (0, True)


def test_an_answer_ends_at_the_end_token_unless_told_not_to(
    start_engine, generate, small_model, llama
):
    [prompt] = prompts(9)
    usual = by_transformers(llama, prompt, 8)
    engine = start_engine(small_model(eos_token_id=[256, usual[3]]))
    greedy = Generation(prompt, 8, temperature=0)
    stopped, whole = generate(engine, greedy, greedy._replace(ignore_eos=True))
    assert (ids(stopped), stopped[-1].finish) == (usual[: usual.index(usual[3]) + 1], "stop")
    assert (ids(whole), whole[-1].finish) == (usual, "length")


def test_samples_and_log_probabilities_follow_the_model(start_engine, generate, llama):
    [prompt], engine = prompts(5), start_engine(max_queue=1000)
    logits = transformers.AutoModelForCausalLM.from_pretrained(llama)(torch.tensor([prompt])).logits
    logits = logits[0, -1].detach()
    ranked = (logits / 0.7).softmax(-1).sort(descending=True)
    kept = ranked.values[ranked.values.cumsum(0) - ranked.values < 0.5]
    asked = (Generation(prompt, 1, 0.7, 0.5, seed, logprobs=2) for seed in range(400))
    tokens = [token for [token] in generate(engine, *asked)]
    counts, nucleus = Counter(ids(tokens)), ranked.indices[: len(kept)].tolist()
    assert set(counts) <= set(nucleus)
    assert [counts[n] / 400 for n in nucleus] == pytest.approx(kept / kept.sum(), abs=0.07)
    logprobs = logits.log_softmax(-1)
    assert tokens[0].logprob == pytest.approx(logprobs[tokens[0].id].item(), abs=1e-4)
    assert [n for n, _ in tokens[0].likeliest] == logprobs.topk(2).indices.tolist()
    assert ids(generate(engine, Generation(prompt, 1, 2, top_p=0))[0]) == nucleus[:1]


def test_a_draw_reaches_every_block_and_no_impossible_token():
    probs, chances = torch.zeros(1300), torch.linspace(0, 1 - 1e-9, 40, dtype=torch.float64)
    probs[[1, 511, 512, 1299]] = torch.tensor([0.25, 0.25, 0.1, 0.4])
    first, second = torch.cartesian_prod(chances, chances).T
    drawn = Counter(draw(probs.expand(1600, -1), first, second).tolist())
    assert drawn == {1: 400, 511: 400, 512: 160, 1299: 640}


def test_a_closed_stream_frees_its_place_and_its_pages(start_engine):
    engine, long = start_engine(max_batch=1, max_queue=1), Generation((1,), 500, ignore_eos=True)

    async def leave_early():
        streams = [engine.submit(long), engine.submit(long)]
        with pytest.raises(Overloaded):
            engine.submit(long)
        await anext(streams[0])
        for stream in reversed(streams):
            stream.close()
        engine.submit(long).close()

    asyncio.run(leave_early())
    assert settled(engine).used_pages == 0


@pytest.mark.parametrize("prompt", [(), (257,), (-1,), (1,) * 512])
def test_a_request_beyond_the_limits_never_reaches_the_engine(start_engine, generate, prompt):
    with pytest.raises(BadInput):
        generate(start_engine(), Generation(prompt, 1))


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [("gemma", {}, "of the type gemma"), ("llama", {"hidden_act": "gelu"}, "than SiLU")],
)
def test_another_architecture_is_refused(start_engine, small_model, family, changes, reason):
    with pytest.raises(Unsupported, match=reason):
        start_engine(small_model(family, **changes))


def test_a_model_that_transformers_computes_otherwise_is_refused(start_engine, monkeypatch):
    llama = transformers.models.llama.modeling_llama
    monkeypatch.setattr(llama, "rotate_half", lambda x: x)
    with pytest.raises(Unsupported, match="differ from Transformers'"):
        start_engine()

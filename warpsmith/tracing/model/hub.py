"""Models of Hugging Face Transformers: those that generate text, encode it, or take images."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers

from warpsmith.context.seeding import seeded_on
from warpsmith.context.text import summary
from warpsmith.errors import BadInput
from warpsmith.tracing.model.prompts import read_prompts, typical_batches
from warpsmith.tracing.model.scenario import Loaded, Scenario
from warpsmith.tracing.model.traffic import Subject, Traffic

PROMPT_TOKENS, OUTPUT_TOKENS, IMAGE_SIZE = 512, 128, 224
LENGTHS_OF_PROMPTS = 3
# Primes that no model has as a width, so that a size which follows them stands out.
PROBE_BATCHES, PROBE_TOKENS = (3, 5), 7

_OWN_FILE = "Write a Python file that defines `model` and `example_inputs`, and capture that."


def read_config(model: str) -> Any:
    with _explained(model, "Check the name or the folder, and that you may read it."):
        return transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)


def load_from_hub(subject: Subject, device: torch.device, dtype: torch.dtype | None) -> Loaded:
    config = read_config(subject.model)
    if config.is_encoder_decoder:
        raise BadInput(f"{subject.model} has both an encoder and a decoder. {_OWN_FILE}")
    model = load_model(subject, config, device, dtype)
    if model.main_input_name == "pixel_values":
        scenarios = _of_images(model, subject.traffic)
    elif model.main_input_name == "input_ids":
        scenarios = _of_text(model, subject)
    else:
        raise BadInput(f"{subject.model} takes {model.main_input_name}. {_OWN_FILE}")
    return Loaded(model, list(scenarios))


@contextmanager
def _explained(name: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        raise BadInput(f"Cannot load {name}: {summary(error)}. {cure}") from error


def load_model(
    subject: Subject, config: Any, device: torch.device, dtype: torch.dtype | None
) -> Any:
    transformers.logging.disable_progress_bar()  # the command has its own
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    generates = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    auto = transformers.AutoModelForCausalLM if generates and not is_encoder else None
    kind: Any = next(filter(None, named), auto or transformers.AutoModel)
    dtype = dtype or config.dtype or torch.float32
    if subject.random_weights:
        with seeded_on(device, 0):  # so that replicas agree
            create = kind._from_config if issubclass(kind, torch.nn.Module) else kind.from_config
            return create(config, dtype=dtype).eval()
    with _explained(subject.model, "`capture` and `serve` can do with --random-weights."):
        return kind.from_pretrained(subject.model, dtype=dtype).to(device)


def _of_images(model: Any, traffic: Traffic) -> Iterator[Scenario]:
    if traffic != Traffic(traffic.batches):
        raise BadInput(
            "This model takes images, so it has no prompts or tokens. Give only --batch."
        )
    settings = model.config.to_dict()
    size = settings.get("image_size", IMAGE_SIZE)
    shape = [settings.get("num_channels", 3), *([size] * 2 if isinstance(size, int) else size)]
    shape = settings.get("pretrained_cfg", {}).get("input_size", shape)  # timm's
    for batch, count in _with_a_probe(traffic):
        pixels = torch.randn(batch, *shape, dtype=model.dtype, device=model.device)
        yield Scenario("forward", count, _stateless(model, pixels), {"batch": batch})


def _with_a_probe(traffic: Traffic) -> list[tuple[int, int]]:
    batches = dict.fromkeys(traffic.batches or (1,), 1)
    return [*batches.items(), *[(batch, 0) for batch in PROBE_BATCHES if batch not in batches][:1]]


def _stateless(model: Any, x: torch.Tensor, **options: Any) -> Callable[[], Callable[[], Any]]:
    return lambda: partial(model, x, **options)


def _of_text(model: Any, subject: Subject) -> Iterator[Scenario]:
    traffic, config = subject.traffic, model.config.get_text_config()
    generates = model.can_generate() and getattr(config, "is_decoder", True)
    generates = generates or type(model).__name__.endswith(("ForCausalLM", "LMHeadModel"))
    if traffic.output_tokens is not None and not generates:
        raise BadInput(f"{subject.model} generates no text. Leave out --output-tokens.")
    outputs = (traffic.output_tokens or OUTPUT_TOKENS) if generates else 0
    room = (getattr(config, "max_position_embeddings", None) or 1 << 30) - outputs
    for ids, count in _prompts(subject, config.vocab_size, room):
        if (tokens := ids.shape[1]) > room:
            raise BadInput(
                f"{tokens} tokens of prompt and {outputs} of output are more than the "
                f"{room + outputs} that {subject.model} takes. Give shorter ones."
            )
        ids, sizes = ids.to(model.device), {"batch": len(ids), "tokens": tokens}
        if not generates:
            yield Scenario("forward", count, _stateless(model, ids), sizes)
            continue
        options: dict[str, Any] = {"use_cache": True}
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            options["logits_to_keep"] = 1  # as generate() does
        yield Scenario("prefill", count, _stateless(model, ids, **options), sizes)
        # The prefill gives the first token. The step halfway through stands for the others.
        if steps := outputs - 1:
            past = tokens + (steps - 1) // 2 * bool(count)
            sizes = sizes | {"tokens": 1, "past": past, "length": past + 1}
            yield Scenario("decode", count * steps, _Step(model, ids, past, options), sizes)


def _prompts(subject: Subject, vocabulary: int, room: int) -> Iterator[tuple[torch.Tensor, float]]:
    traffic, prompts = subject.traffic, []
    if traffic.prompts and traffic.prompt_tokens:
        raise BadInput("--prompts gives the lengths already. Leave out --prompt-tokens.")
    if traffic.prompts:
        with _explained(f"the tokenizer of {subject.model}", "Give --prompt-tokens instead."):
            tokenizer = transformers.AutoTokenizer.from_pretrained(subject.model)
        prompts = read_prompts(traffic.prompts, tokenizer)
    lengths = dict.fromkeys(traffic.prompt_tokens or (max(1, min(PROMPT_TOKENS, room // 2)),))
    for batch, count in _with_a_probe(traffic):
        if count and prompts:
            for rows, times in typical_batches(prompts, batch, LENGTHS_OF_PROMPTS):
                yield torch.tensor(rows), times
        else:
            for tokens in lengths if count else [min(PROBE_TOKENS, max(1, room))]:
                seeded = torch.Generator().manual_seed(0)
                yield torch.randint(vocabulary, (batch, tokens), generator=seeded), count


class _Step:
    """Decodes one token after `past` others."""

    def __init__(self, model: Any, ids: torch.Tensor, past: int, options: dict[str, Any]) -> None:
        self._call = partial(model, **options)
        self._taken = inspect.signature(model.forward).parameters
        self._ids = ids[:, torch.arange(past) % ids.shape[1]]

    def __call__(self) -> Callable[[], Any]:
        before = self._call(self._ids)
        # The cache's name differs between models, and between versions of Transformers.
        if not (state := {name: before[name] for name in before if name in self._taken}):
            raise BadInput("This model returns no cache to decode with. Give --output-tokens 1.")
        return partial(self._call, before.logits[:, -1:].argmax(-1), **state)

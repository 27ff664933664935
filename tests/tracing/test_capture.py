"""Small models of real architectures, with random weights."""

import json
import sys
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from warpsmith.context.capture import read_capture
from warpsmith.errors import BadInput
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs, secret_generator
from warpsmith.kernels.catalog import read_target
from warpsmith.tracing.model.prompts import read_prompts, typical_batches
from warpsmith.tracing.model.traffic import is_model

SIZES = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 96}
DECODER = SIZES | {"intermediate_size": 160, "num_key_value_heads": 2}
CONFIGS = {
    "llama": transformers.LlamaConfig(**DECODER),
    "qwen3": transformers.Qwen3Config(**DECODER, head_dim=32),
    "gpt2": transformers.GPT2Config(**SIZES, max_position_embeddings=40),
    "bert": transformers.BertConfig(**SIZES, intermediate_size=160, max_position_embeddings=40),
    "resnet": transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[2, 2], layer_type="basic", image_size=32
    ),
}
OWN = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(32)
    def forward(self, x):
        scale = float(x.abs().max())
        return self.norm(x)
model = Net()
example_inputs = [(torch.randn(rows, 32),) for rows in (*range(1, 9), 8, 8)]
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Which parts are small would depend on this machine's times.
    monkeypatch.setattr("warpsmith.tracing.model.parts.LEAST_SHARE", 0)
    monkeypatch.setattr("sys.path", [*sys.path])


@pytest.fixture
def capture(warpsmith_here, device):
    def run(name, *words, status=0):
        if name in CONFIGS:
            CONFIGS[name].save_pretrained(name)
            words += ("--random-weights",)
        words += ("--device", device, "--out", "out", "--json")
        return json.loads(warpsmith_here("capture", name, *words, status=status).stdout)

    return run


def context_of(name):
    return read_target(f"out/{name}.py").load()


def weights_of(name):
    return {tuple(w.sizes.values()): w.weight for w in context_of(name).workloads}


@pytest.mark.parametrize("name", CONFIGS)
def test_each_context_runs_and_all_time_is_accounted_for(capture, name):
    printed = capture(name, *["--output-tokens", 4] * (name in ("llama", "qwen3", "gpt2")))
    captured = read_capture(Path("out"))
    for phase, total in captured.totals.items():
        left_out = sum(times.get(phase, 0) for times in captured.left_out.values())
        assert printed["coverage"][phase] + left_out / total == pytest.approx(1)
    assert len(captured.parts) >= 5
    for context in (context_of(part.name) for part in captured.parts):
        sizes, generator = context.workloads[0].sizes, secret_generator("cpu")
        result = context.reference(*draw_inputs(context, sizes, TYPICAL, generator, 0))
        assert not any(y.isnan().any() for y in torch.utils._pytree.tree_leaves(result))


def test_layers_merge_and_workloads_count_their_calls(capture):
    capture("llama", "--batch", 1, "--batch", 2, "--prompt-tokens", 12, "--output-tokens", 6)
    assert weights_of("llama_mlp") == {(1, 1): 15, (1, 12): 3, (2, 1): 15, (2, 12): 3}
    assert weights_of("llama_k_proj_v_proj")[2, 1] == 30
    assert weights_of("llama_attention_decode") == {(1, 15): 15, (2, 15): 15}
    assert weights_of("llama_add_llamarmsnorm")[1, 12] == 5  # the last has no residual to hand on
    mlp, x = transformers.models.llama.modeling_llama.LlamaMLP(CONFIGS["llama"]), torch.randn(3, 64)
    torch.testing.assert_close(context_of("llama_mlp").reference(x, *mlp.parameters()), mlp(x))


def test_a_convolution_takes_what_follows_it_along(capture):
    capture("resnet", "--batch", 2, "--dtype", "bf16")
    texts = [path.read_text() for path in Path("out").glob("resnet_bfloat16_*.py")]
    assert any(all(op in text for op in ("conv2d", "batch_norm", "add_", "relu")) for text in texts)
    assert all(text.count("conv2d(") <= 1 for text in texts)


def test_an_own_module_is_captured_around_what_cannot_be_traced(capture):
    Path("mine.py").write_text(OWN)
    printed = capture("mine.py")
    weights = weights_of("mine_layernorm")
    assert (len(weights), sum(weights.values())) == (6, 10)
    assert any("reads a tensor's values" in reason for reason in printed["left_out_us"])


def test_an_edited_file_is_never_replaced(capture):
    Path("mine.py").write_text(OWN)
    capture("mine.py")
    capture("mine.py")
    with (path := Path("out/mine_layernorm.py")).open("a") as file:
        file.write("# mine\n")
    assert "was edited" in capture("mine.py", status=2)["error"]
    assert path.read_text().endswith("# mine\n")


@pytest.fixture
def tokenizer():
    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "ü": 2}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words)


def test_real_prompts_give_the_lengths_and_their_weights(warpsmith_here, tokenizer):
    transformers.LlamaForCausalLM(CONFIGS["llama"]).save_pretrained("saved")
    tokenizer.save_pretrained("saved")
    Path("my prompts.txt").write_text("a a\n" * 10 + "a " * 20)
    words = ["--prompts", "my prompts.txt", "--output-tokens", 1, "--out", "out"]
    warpsmith_here("capture", "saved", *words)
    assert weights_of("saved_mlp_prefill") == {(1, 2): 10 * 3, (1, 20): 3}


def test_prompts_are_read_as_people_save_them(tokenizer):
    lines = ['"a ü"', "", '{"prompt": "a"}', '{"messages": [{"role": "user", "content": "ü"}]}']
    (path := Path("p.jsonl")).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert read_prompts(path, tokenizer) == [[1, 2], [1], [2]]
    path.write_text('"a"\n{"text": "a"}')
    with pytest.raises(BadInput, match="line 2 holds no prompt"):
        read_prompts(path, tokenizer)


def test_a_batch_is_as_long_as_its_longest_prompt():
    assert typical_batches([[1], [2, 3, 4], [5]], 2, 1) == [([[5], [5]], 2)]
    assert typical_batches([[1], [2, 3, 4]], 2, 3) == [([[1, 1, 1], [2, 3, 4]], 1)]


@pytest.mark.parametrize(
    ("name", "words", "reason"),
    [
        ("gpt2", ["--prompt-tokens", 39, "--output-tokens", 2], "more than the 40"),
        ("bert", ["--output-tokens", 2], "generates no text"),
        ("resnet", ["--prompt-tokens", 2], "takes images"),
        ("llama", ["--dtype", "int8"], "one of fp32, fp16, bf16"),
        ("./nothing/is/here", [], "Check the name or the folder"),
        ("nothing.py", [], "nothing.py"),
    ],
)
def test_bad_input_names_its_cause(capture, name, words, reason):
    assert reason in capture(name, *words, status=2)["error"]


def test_a_mistyped_path_is_no_name_on_the_hub():
    Path("examples").mkdir()
    targets = ["org/Model-3.2-1B", "examples/swiglu", "org/definition.json", "swiglu", "examples"]
    assert list(map(is_model, targets)) == [True, False, False, False, False]

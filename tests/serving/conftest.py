"""Small models of the real architectures, and the real engine in a thread."""

import asyncio
import threading
from contextlib import ExitStack, closing, contextmanager
from multiprocessing import Pipe

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from warpsmith.evaluators.evaluation import Baseline, Entry, Lead, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.serving.client import EngineClient
from warpsmith.serving.engine.engine import serve
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.ops import contexts_of
from warpsmith.serving.settings import Settings
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Route

END = "<|end|>"
CHAT = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}" + END + "{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Saves one and gives its folder. A token is a byte, so characters span tokens."""

    def save(family="llama", **changes):
        folder = tmp_path_factory.mktemp("models") / family
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        by_bytes = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
        by_bytes.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        by_bytes.decoder = decoders.ByteLevel()
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=by_bytes, eos_token=END, chat_template=CHAT
        ).save_pretrained(folder)
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 257}
        sizes |= {"max_position_embeddings": 512, "bos_token_id": None, "eos_token_id": 256}
        config = transformers.AutoConfig.for_model(family, **sizes | changes)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():  # with the usual ones, an answer repeats one token
            weight.data.normal_(*((1, 0.3) if weight.ndim == 1 else (0, 0.2)))
        model.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def llama(small_model):
    return small_model()


@pytest.fixture(scope="session")
def engine_in_a_thread():
    """As `open_engine`, without the seconds that a new process takes."""

    @contextmanager
    def opened(settings, note=print):
        ours, theirs = Pipe()
        (thread := threading.Thread(target=serve, args=[theirs], daemon=True)).start()
        with closing(EngineClient(ours, settings, note)) as client:
            yield client
        thread.join()

    return opened


@pytest.fixture
def start_engine(engine_in_a_thread, llama):
    with ExitStack() as stack:

        def start(model=llama, note=print, **settings):
            settings = Settings(model=str(model), **{"device": "cpu", "chunk": 32} | settings)
            return stack.enter_context(engine_in_a_thread(settings, note))

        yield start


@pytest.fixture(scope="session")
def generate():
    """The tokens of several generations that are submitted together."""

    async def one(engine, generation):
        with closing(engine.submit(generation)) as stream:
            return [token async for tokens in stream for token in tokens]

    async def several(engine, generations):
        return await asyncio.gather(*(one(engine, each) for each in generations))

    return lambda engine, *generations: asyncio.run(several(engine, generations))


@pytest.fixture
def store_release(database, llama):
    """Stores Python source as the winner of one of the endpoint's ops, at all sizes."""

    def store(op, source, name="fast", device="cpu"):
        geometry = Geometry.of(Settings(model=str(llama), device=device))
        task = Task.of(contexts_of(geometry, {})[op], device, timeout=1)
        ranges = dict.fromkeys(task.context.load().axes, (1, 1 << 20))
        times = {"time": 1, "lower_bound": 1.5, "wall": 1, "baseline_wall": 1}
        baseline = Baseline(floor=1, eager=2, compiled=2)
        lead = Lead(workload=0, baseline=baseline, evidence="clock", ranges=ranges, **times)
        entry = Entry(candidate=Candidate(name=name, source=source, origin="model"), config={})
        journal = Journal(database, add_run(database, "optimize", task, geometry.device, Plan()))
        journal.add_release(
            [Route(workload=task.workloads[0], runs="winner", entry=entry, lead=lead)]
        )
        journal.end("finished")
        return task.context.name

    return store

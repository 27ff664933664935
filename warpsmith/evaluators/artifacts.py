"""What torch.compile built, as text that spares another machine the autotuning.

It holds pickles, so only the baseline's sandbox makes and loads it.
"""

import base64
import lzma

import torch

MAX_CHARACTERS = 4 << 20
QUICK_PRESET = 2


def keep_artifacts_portable() -> None:
    """Importing these starts CUDA, which a sandbox's parent must not do."""
    from torch._inductor.graph import GraphLowering
    from torch._inductor.triton_bundler import TritonBundler

    def forget_the_losers(code: str) -> None:
        """The module is loaded next, and so adds the kernels that it really uses."""
        if TritonBundler._entries:
            TritonBundler._entries.clear()

    GraphLowering.save_output_code = forget_the_losers
    # A pickled kernel looks for its tuning under the path where it was made, and ignores the
    # tuning if it began with one configuration. One that is loaded from its source does neither.
    TritonBundler.load_autotuners = lambda _: []  # type: ignore[method-assign,assignment]


def save_artifacts() -> str:
    if not (saved := torch.compiler.save_cache_artifacts()):
        return ""
    text = base64.b64encode(lzma.compress(saved[0], preset=QUICK_PRESET)).decode()
    return text if len(text) <= MAX_CHARACTERS else ""


def load_artifacts(text: str) -> None:
    torch.compiler.load_cache_artifacts(lzma.decompress(base64.b64decode(text)))

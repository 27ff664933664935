"""What a context keeps of the FlashInfer Trace or SOL-ExecBench definition that it came from."""

from warpsmith.value import Value


class Definition(Value, frozen=True):
    name: str

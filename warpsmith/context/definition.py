"""What a context keeps of the FlashInfer Trace or SOL-ExecBench definition that it came from."""

from typing import Literal

from warpsmith.value import Value

Format = Literal["FlashInfer Trace", "SOL-ExecBench"]
Number = bool | int | float


class Output(Value, frozen=True):
    name: str
    shape: tuple[str, ...]
    """Python expressions of the input tensors."""
    dtype: str


class Definition(Value, frozen=True):
    """What it takes to call one of its solutions, and to be called as one."""

    name: str
    format: Format
    parameters: tuple[str, ...]
    """Its inputs in its own order. The context has the tensors first."""
    scalars: dict[str, tuple[Number, ...]]
    """Those with one value in all workloads, as far as their dtype tells, and its spellings."""
    varying: dict[str, str]
    """The other scalars, with their dtypes. The context has them as tensors without axes."""
    outputs: tuple[Output, ...]

    @property
    def tensors(self) -> list[str]:
        return [name for name in self.parameters if name not in self.scalars]

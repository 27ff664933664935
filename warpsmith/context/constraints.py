from dataclasses import dataclass
from typing import Literal, get_args

from warpsmith.context.tensor import full_name
from warpsmith.errors import BrokenContext

Language = Literal["triton", "cuda", "cpp"]
Precision = Literal["tf32", "float16", "bfloat16"]
Objective = Literal["device", "wall"]

EPSILON: dict[Precision, float] = {"tf32": 2**-10, "float16": 2**-10, "bfloat16": 2**-7}


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """What a candidate may do and must do, besides being right."""

    tolerance: float | None = None
    precision: Precision | None = None
    deterministic: bool = False
    batch_invariant: str | None = None
    peak_memory: int | None = None
    cuda_graph: bool = False
    mutates: tuple[str, ...] = ()
    languages: tuple[Language, ...] | None = None
    own_share: float = 0.0
    objective: Objective = "device"

    def __post_init__(self) -> None:
        def is_number(value: object, low: float, high: float) -> bool:
            return isinstance(value, int | float) and low <= value <= high

        def is_tuple_of(value: object, kinds: tuple[str, ...] | None = None) -> bool:
            return isinstance(value, tuple | list) and all(
                isinstance(each, str) and each in (kinds or [each]) for each in value
            )

        if self.precision is not None:  # it may be "bf16" or torch.bfloat16
            object.__setattr__(self, "precision", full_name(str(self.precision)))
        languages, precisions = get_args(Language), get_args(Precision)
        for name, is_valid, wanted in (
            ("tolerance", is_number(self.tolerance, 1e-17, 0.25), "above 0 and up to 0.25"),
            ("precision", self.precision in precisions, f"one of {precisions}"),
            ("peak_memory", is_number(self.peak_memory, 0, 2**63), "a number of bytes"),
            ("mutates", is_tuple_of(self.mutates), 'a tuple of input names, like ("cache",)'),
            ("languages", is_tuple_of(self.languages, languages), f"a tuple out of {languages}"),
            ("own_share", is_number(self.own_share, 0, 1), "between 0 and 1"),
            ("objective", self.objective in get_args(Objective), '"device" or "wall"'),
        ):
            value = getattr(self, name)
            if not is_valid and value != getattr(Constraints, name):
                raise BrokenContext(f"{name} must be {wanted}, not {value!r}.")

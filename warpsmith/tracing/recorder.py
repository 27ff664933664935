"""Runs code as it is, and notes each of its calls to PyTorch."""

import itertools
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

SAMPLE = 1024  # floats; enough to tell their scale
WHOLE_INTEGERS = 1 << 20  # their order and their repeats matter too

_SIZES = re.compile(r"shape|size|numel|nelement|nbytes|stride|__len__|is_same_size")
_OTHER_FACTS = re.compile(
    r"dtype|device|layout|n?dim(ension)?|itemsize|element_size|get_device|result_type|type"
    r"|is_(?!nonzero).*|requires_grad|grad_fn|_version|__hash__"
)
_CASTS = re.compile(r"to|type(_as)?|float|double|half|bfloat16|long|int|bool|cpu|cuda|dropout.*")
_WITHOUT_FP64 = re.compile(r"_?(scaled_grouped|grouped|scaled)_mm")
_SIZED_BY_VALUES = re.compile(r"nonzero|argwhere|masked_select|unique.*|bincount")


@dataclass(eq=False)
class Seen:
    """A tensor, from the call that made or last changed it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    memory: int
    """The same for the views of one storage."""
    is_sized_by_values: bool = False
    sample: torch.Tensor | None = None


@dataclass(eq=False)
class Call:
    function: str
    """As source would name it, such as torch.Tensor.add."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    reads: list[Seen]
    result: Seen | list[Seen | None] | None
    writes: set[int]
    """The memory that it changes."""
    obstacle: str
    """Why source cannot repeat it, if it cannot."""

    @property
    def name(self) -> str:
        return _last_name(self.function)

    @property
    def makes(self) -> list[Seen]:
        results = self.result if isinstance(self.result, list) else [self.result]
        return [each for each in results if each]

    @property
    def is_view(self) -> bool:
        read = {each.memory for each in self.reads}
        return not (self.writes or self.obstacle) and all(y.memory in read for y in self.makes)


class Recorder(TorchFunctionMode):
    def __init__(
        self,
        samples: bool = False,
        around: Callable[[int], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """`around` encloses each call, and is told the place that it has if it is kept."""
        super().__init__()
        self.calls: list[Call] = []
        self.given: dict[Seen, weakref.ref[torch.Tensor]] = {}
        """The tensors that no recorded call made."""
        self.measured: set[Seen] = set()
        """Those whose sizes or strides Python has read."""
        self._samples = samples
        self._around = around
        self._seen: Any = WeakIdKeyDictionary()
        self._memories: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()

    def seen(self, x: torch.Tensor) -> Seen:
        if x not in self._seen:
            self.given[self._add(x)] = weakref.ref(x)
        found: Seen = self._seen[x]
        return found

    def known(self, x: torch.Tensor) -> Seen | None:
        found: Seen | None = self._seen.get(x)
        return found

    def alive(self) -> set[Seen]:
        return set(self._seen.values())

    def memory_of(self, x: torch.Tensor) -> int:
        if not _is_plain(x):
            return next(self._numbers)
        return self._memories.setdefault(x.untyped_storage(), next(self._numbers))

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, function = kwargs or {}, source_name(func)
        name, tensors = _last_name(function), list(_tensors_in((args, kwargs)))
        reads = list(map(self.seen, tensors))
        is_sized_by_values = any(each.is_sized_by_values for each in reads)
        if not function.endswith("__set__") and (
            _SIZES.fullmatch(name) or (_OTHER_FACTS.fullmatch(name) and len(args) == 1)
        ):
            if _SIZES.fullmatch(name) or name == "is_contiguous":
                self.measured.update(reads)
            if is_sized_by_values and _SIZES.fullmatch(name):
                obstacle = "reads a size that depends on a tensor's values"
                self.calls.append(Call(function, (), {}, reads, None, set(), obstacle))
            return func(*args, **kwargs)
        noted_args, noted_kwargs = self._noted((args, kwargs))
        for x, seen in zip(tensors, reads, strict=True):
            if self._samples and seen.sample is None and _is_plain(x):
                seen.sample = _sample(x)
        versions = list(map(_version, tensors))
        with self._around(len(self.calls)):
            result = func(*args, **kwargs)
        made = list(_tensors_in(result))
        if not (tensors or made) or (_CASTS.fullmatch(name) and tensors and result is tensors[0]):
            return result
        changes = zip(reads, versions, map(_version, tensors), strict=True)
        writes = {seen.memory for seen, before, after in changes if before != after}
        is_sized_by_values |= _is_sized_by_values(name, args, tensors)
        for y in made:
            self._add(y).is_sized_by_values = is_sized_by_values
        noted = self._noted(result)
        noted = list(noted) if isinstance(noted, tuple | list) and made else noted
        obstacle = _obstacle(function, [*tensors, *made], noted if made else result)
        if _keeps_statistics(name, args, kwargs):
            obstacle = "updates the running statistics of a norm"
        self.calls.append(
            Call(
                function, noted_args, noted_kwargs, reads, noted if made else None, writes, obstacle
            )
        )
        return result

    def _add(self, x: torch.Tensor) -> Seen:
        shape, strides = (tuple(x.shape), x.stride()) if _is_plain(x) else ((), ())
        self._seen[x] = seen = Seen(shape, strides, x.dtype, x.device, self.memory_of(x))
        return seen

    def _noted(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.seen(value)
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(self._noted, value))
        if isinstance(value, slice):
            return slice(*self._noted((value.start, value.stop, value.step)))
        if isinstance(value, dict):
            return {key: self._noted(each) for key, each in value.items()}
        return value


def source_name(func: Any) -> str:
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{func}"
    name = getattr(func, "__name__", "a function")
    if getattr(getattr(func, "__self__", None), "__objclass__", None) is torch._C.TensorBase:
        return f"torch.Tensor.{func.__self__.__name__}.{name}"
    if getattr(torch.Tensor, name, None) is func:
        return f"torch.Tensor.{name}"
    if getattr(torch, name, None) is func:
        return f"torch.{name}"
    if getattr(torch.nn.functional, name, None) is func:
        return f"torch.nn.functional.{name}"
    return resolve_name(func) or name


def _last_name(function: str) -> str:
    return function.removesuffix(".__get__").removesuffix(".default").rpartition(".")[2]


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, slice):
        yield from _tensors_in((value.start, value.stop, value.step))
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(each)


def _is_plain(x: torch.Tensor) -> bool:
    is_dense = x.layout is torch.strided and not (x.is_nested or x.is_quantized)
    return is_dense and type(x) in (torch.Tensor, torch.nn.Parameter, FakeTensor)


def _version(x: torch.Tensor) -> int:
    return 0 if x.is_inference() else x._version


def _sample(x: torch.Tensor) -> torch.Tensor:
    most = SAMPLE if x.is_floating_point() else WHOLE_INTEGERS
    if x.numel() > most:
        places = torch.randint(x.numel(), (most,), generator=torch.Generator().manual_seed(0))
        x = x[torch.unravel_index(places.to(x.device), x.shape)]
    return x.detach().to("cpu", copy=True).flatten()


def _is_sized_by_values(name: str, args: Any, tensors: list[torch.Tensor]) -> bool:
    if name == "__getitem__":
        return any(x.dtype == torch.bool or x.ndim == 0 for x in tensors[1:])
    if name == "where":
        return len(args) == 1
    if name == "repeat_interleave":
        return len(tensors) > 1
    # A size may be given as a tensor of one number, as in arange(n).
    takes_a_number = any(x.ndim == 0 and not x.is_floating_point() for x in tensors)
    return takes_a_number or bool(_SIZED_BY_VALUES.fullmatch(name))


def _keeps_statistics(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """That leaves no mark on their versions."""
    if name not in ("batch_norm", "instance_norm"):
        return False
    if not kwargs:  # torch's own, and not the functional one
        return args[3] is not None and bool(args[5])
    mean = kwargs["running_mean"] if "running_mean" in kwargs else args[1]
    return mean is not None and bool(kwargs.get("training") or kwargs.get("use_input_stats"))


def is_being_recorded() -> bool:
    modes = _get_current_function_mode_stack() if torch._C._len_torch_function_stack() else ()
    return bool(modes) and any(isinstance(mode, Recorder) for mode in modes)


def _obstacle(function: str, tensors: list[torch.Tensor], result: Any) -> str:
    name = _last_name(function)
    results = result if isinstance(result, list) and result else [result]
    if name in ("data_ptr", "untyped_storage"):
        return "hands a tensor to code outside PyTorch"
    if not all(each is None or isinstance(each, Seen) for each in results):
        return f"reads a tensor's values into Python, through {name}()"
    if _WITHOUT_FP64.fullmatch(name):
        return f"calls {name}, which has no fp64 to be judged against"
    is_foreign = function.startswith("torch.ops.") and not function.startswith("torch.ops.aten.")
    if is_foreign or not function.startswith("torch.") or function.endswith("__set__"):
        return f"calls {function}, which is none of PyTorch's own ops"
    if not all(map(_is_plain, tensors)):
        return "uses a sparse, nested, quantized or subclassed tensor"
    return "runs under autocast" if torch._C._is_any_autocast_enabled() else ""

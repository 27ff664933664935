import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from warpsmith import Tensor
from warpsmith.context.layout import LEAST_AXES, has_layout
from warpsmith.errors import BrokenContext
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.placing import allocate, write
from warpsmith.kernels.catalog import read_target


@given(
    st.sampled_from(list(LEAST_AXES)),
    st.lists(st.integers(1, 5), min_size=4, max_size=5),
    st.booleans(),
)
def test_an_example_has_its_layout_and_holds_its_values(layout, shape, ragged):
    x = allocate(Form(shape=shape, dtype="float32", layout=layout, ragged=ragged), "cpu")
    values = torch.randn(shape[1:] if layout == "broadcast" else shape).expand(shape)
    write(x, values)
    assert torch.equal(x, values)
    assert has_layout(layout, x.shape, x.stride())
    strides = [stride if size > 1 else 7 for stride, size in zip(x.stride(), shape, strict=True)]
    assert has_layout(layout, x.shape, strides)


def test_one_sequence_of_a_merged_projection_has_split_heads():
    q = torch.empty(9, 6144)[:, :4096].view(9, 32, 128).transpose(0, 1)[None]
    assert has_layout("split_heads", q.shape, q.stride())


def test_rows_that_overlap_are_no_slice_whatever_lies_between():
    assert not has_layout("sliced", (4, 1, 8), (4, 1, 1))
    assert not has_layout("sliced", (4, 1), (0, 1))


def test_the_layouts_are_the_ones_that_torch_makes():
    x = torch.empty(2, 3, 4, 5)
    made = {
        "sliced": x.chunk(2, -1)[1],
        "split_heads": torch.empty(2, 4, 9, 5)[:, :, 3:6].transpose(1, 2),
        "transposed": x.mT,
        "channels_last": x.contiguous(memory_format=torch.channels_last),
        "broadcast": x[0].expand(x.shape),
    }
    for name, tensor in made.items():
        assert [each for each in made if has_layout(each, tensor.shape, tensor.stride())] == [name]


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ("sliced", "must be a tuple"),
        (("strided",), "must be a tuple"),
        (("channels_last",), "3 or more axes"),
        (("broadcast", "contiguous"), "without its first axis"),
    ],
)
def test_a_malformed_layout_is_named(layouts, message):
    with pytest.raises(BrokenContext, match=message):
        Tensor("rows", 8, dtype=torch.float32, layouts=layouts)


def test_an_input_that_changes_cannot_be_broadcast(context_file):
    inputs = (
        '{"x": Tensor("rows", "columns", dtype=torch.float32, layouts=("sliced", "broadcast"))}'
    )
    with pytest.raises(BrokenContext, match="cannot be broadcast"):
        read_target(context_file(inputs=inputs, more="constraints=Constraints(mutates=('x',))"))


def test_a_slice_beyond_32_bit_offsets_is_not_one_that_was_verified():
    assert has_layout("sliced", (1024, 128), (1 << 20, 1))
    assert not has_layout("sliced", (4096, 128), (1 << 20, 1))

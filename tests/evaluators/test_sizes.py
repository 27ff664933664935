from hypothesis import given
from hypothesis import strategies as st

from warpsmith.evaluators.sizes import (
    OFFSET_LIMIT,
    PROBE_ELEMENTS,
    awkward_sizes,
    checkpoints,
    elements,
    ranges_around,
)
from warpsmith.kernels.catalog import read_target

CONTEXT = read_target("softmax").load()
SIZES = st.fixed_dictionaries({"rows": st.integers(1, 16000), "columns": st.integers(1, 131072)})


@given(SIZES)
def test_awkward_sizes_have_one_on_each_axis_and_stay_small(sizes):
    found = awkward_sizes(CONTEXT, sizes)
    assert all(any(each[axis] == 1 for each in found) for axis in sizes)
    assert all(elements(CONTEXT, each) <= PROBE_ELEMENTS for each in found)


@given(SIZES)
def test_the_narrowest_range_keeps_the_width_and_still_spans_rows(sizes):
    *_, narrowest = ranges_around(CONTEXT, sizes, {"rows"})
    assert narrowest["columns"] == (sizes["columns"],) * 2
    assert narrowest["rows"] == (max(1, sizes["rows"] // 2), sizes["rows"])
    assert {point["columns"] for point in checkpoints(narrowest)} == {sizes["columns"]}


@given(SIZES)
def test_a_range_holds_its_workload_and_is_checked_at_every_corner(sizes):
    for ranges in ranges_around(CONTEXT, sizes, {"rows"}):
        assert all(low <= sizes[axis] <= high for axis, (low, high) in ranges.items())
        points = checkpoints(ranges)
        corners = [{"rows": r, "columns": c} for r in ranges["rows"] for c in ranges["columns"]]
        assert all(corner in points for corner in corners)
        assert all(elements(CONTEXT, point) < OFFSET_LIMIT for point in points)

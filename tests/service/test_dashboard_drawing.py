"""Charts, code, figures and colours."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpsmith.evaluators.evaluation import Baseline
from warpsmith.service import dashboard
from warpsmith.service.dashboard import charts, code, formats
from warpsmith.service.dashboard.plot import Axis
from warpsmith.service.dashboard.workloads import Comparison
from warpsmith.storage.run_parts import Limits

BASELINE = Baseline(floor=0.5, eager=8, compiled=4)


@pytest.mark.parametrize(
    ("operations", "arithmetic", "rates"),
    [
        ({}, 0, ["125 GB/s", "250 GB/s"]),
        ({"product": 8_000_000}, 2, ["1.00 TFLOP/s", "2.00 TFLOP/s"]),
    ],
)
def test_the_roofline_has_each_rate_under_the_roof(softmax_on_cpu, operations, arithmetic, rates):
    demand = {"bytes": 10**6, "operations": operations, "memory": 1, "arithmetic": arithmetic}
    device = {"bytes_per_microsecond": 1e6, "operations_per_microsecond": {}, "launch": 1}
    limits = Limits(sizes={}, demand=demand | {"launch": 1}, rates=device)
    plot = charts.roofline([(Comparison(softmax_on_cpu[0].workloads[0], BASELINE), limits)])
    assert [" ".join(cell.split()) for cell in plot.rows[0][1:]] == rates
    roof = float(plot.lines["roof"].split(",")[-1])
    assert 0 < roof < plot.marks[1].y < plot.marks[0].y < 100


SOURCES = st.lists(
    st.sampled_from(['"""', "\n", "\r", "\r\n", "#include <a>\n", "def f():", " x", "'", "\\", "é"])
    | st.text(max_size=3)
).map("".join)


@given(SOURCES)
def test_colouring_keeps_every_character_on_the_line_that_python_sees(source):
    expected = re.split("\r\n|\r|\n", re.sub(r"(\r\n|\r|\n)\Z", "", source))
    assert [line.text for line in code.lines_of(source)] == expected


def test_native_code_is_coloured_by_rules_that_do_not_backtrack():
    """Those that know a function's name took minutes on a long blank."""
    native = 'S = """\n#include <a>\nint{}f() {{ return 1; }}\n"""'
    assert code.lines_of(native.format(" "))[2].pieces[:2] == (("keyword", "int"), ("", " f() { "))
    assert {c for line in code.lines_of(native.format(" " * 999)) for c, _ in line.pieces} == {""}


@given(*[st.lists(st.sampled_from("abc"), min_size=1, max_size=30)] * 2)
def test_a_diff_leads_from_the_old_code_to_the_new(old, new):
    left, built = list(old), []
    for line in code.diff("\n".join(old), "\n".join(new)):
        if line.change == "added":
            built.append(line.text)
        elif line.change == "gap":
            built, left = built + left[: line.number], left[line.number :]
        else:
            assert left.pop(0) == line.text
            built += [line.text] * (line.change == "same")
    assert built + left == new and (not left or old == new)


@given(st.lists(st.floats(1e-6, 1e15), min_size=1, max_size=5))
def test_an_axis_holds_its_values_and_a_few_ticks(values):
    axis = Axis.log("", values, str)
    assert all(0 < axis.at(value) < 100 for value in values) and 2 <= len(axis.ticks) <= 6


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (formats.duration(999.7), "1.00 ms"),
        (formats.duration(9.996), "10.0 µs"),
        (formats.span(3600 + 59), "1 h"),
        (formats.span(0.2), "0 s"),
        (formats.percent(0.001), "<1%"),
        (formats.dollars(0.0042), "$0.0042"),
        (formats.weight(4096), "4,096"),
        (formats.weight(0.0125), "0.0125"),
    ],
)
def test_a_figure_keeps_its_digits_at_the_edge_of_a_unit(written, expected):
    assert " ".join(written.split()) == expected


@pytest.mark.parametrize("theme", [0, 1], ids=["light", "dark"])
def test_every_colour_has_the_contrast_that_wcag_asks(theme):
    sheet = (Path(dashboard.__file__).parent / "static" / "dashboard.css").read_text()
    found = re.findall(r"--(\w+): light-dark\(#(\w{6}), #(\w{6})\)", sheet)

    def luminance(colour):
        parts = [byte / 255 for byte in bytes.fromhex(colour)]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts]
        return 0.05 + 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    light = {name: luminance(colours[theme]) for name, *colours in found}
    inks = ("text", "faint", "accent", "blue", "amber", "red", "violet")
    grounds = ("page", "card", "inset", "hover", "good", "busy", "warn", "bad")
    pairs = [(ink, ground, 4.5) for ink in inks for ground in grounds]
    pairs += [(shape, "card", 3) for shape in ("edge", "winner", "compiled", "eager")]
    ratio = lambda a, b: max(light[a] / light[b], light[b] / light[a])  # noqa: E731
    assert [(a, b) for a, b, least in pairs if ratio(a, b) < least] == []

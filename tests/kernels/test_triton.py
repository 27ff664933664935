"""Every Triton kernel of the library, as far as a machine without a GPU can check it."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.catalog import op_names

SHARED_KIB = {"sm_80": 163, "sm_90": 227, "sm_100": 227, "sm_120": 99}


def gpu(architecture):
    room = SHARED_KIB[architecture] << 10
    limits = {"type": "cuda", "architecture": architecture, "processors": 100, "shared_bytes": room}
    return describe_device("cpu").model_copy(update=limits).model_dump_json()


@cache
def findings(*arguments, **environment):
    command = [sys.executable, Path(__file__).with_name("without_gpu.py"), *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("op", op_names())
def test_each_configuration_is_right_in_the_interpreter(op):
    error = findings("interpreted", TRITON_INTERPRET="1")[op]
    assert isinstance(error, float), error
    assert error <= 1


@pytest.mark.parametrize("op", op_names())
@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_the_first_configuration_compiles_and_fits(architecture, op):
    if (op, architecture) == ("fp8_linear", "sm_80"):
        pytest.skip("it has no fp8")
    shared = findings("compiled", gpu(architecture))[op]
    assert isinstance(shared, int), shared
    assert shared <= SHARED_KIB[architecture] << 10


@pytest.mark.parametrize("op", op_names())
def test_nothing_compiles_after_the_warm_up(op):
    assert findings("stalls", gpu("sm_90"))[op] == []


@pytest.mark.parametrize("op", ["softmax", "cross_entropy", "linear"])
def test_an_odd_vocabulary_is_still_loaded_in_wide_pieces(op):
    wanted = "cp.async.bulk.tensor" if op == "linear" else "v4"
    loads = findings("odd_code", gpu("sm_90"))[op]
    assert isinstance(loads, list), loads
    assert any(load.endswith(wanted) for load in loads)

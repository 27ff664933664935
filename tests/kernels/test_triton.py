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


@cache
def findings(*arguments, **environment):
    command = [sys.executable, Path(__file__).with_name("without_gpu.py"), *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("op", op_names())
def test_each_configuration_is_right_in_the_interpreter(op):
    error = findings(TRITON_INTERPRET="1")[op]
    assert isinstance(error, float), error
    assert error <= 1


@pytest.mark.parametrize("op", op_names())
@pytest.mark.parametrize("architecture", SHARED_KIB)
def test_the_first_configuration_compiles_and_fits(architecture, op):
    if (op, architecture) == ("fp8_linear", "sm_80"):
        pytest.skip("it has no fp8")
    room = SHARED_KIB[architecture] << 10
    gpu = {"type": "cuda", "architecture": architecture, "processors": 100, "shared_bytes": room}
    shared = findings(describe_device("cpu").model_copy(update=gpu).model_dump_json())[op]
    assert isinstance(shared, int), shared
    assert shared <= room

from contextlib import closing

import pytest

from warpsmith.evaluators.evaluator import Evaluator


@pytest.fixture(scope="session")
def evaluator(device, shared_home):
    with closing(Evaluator(device)) as evaluator:
        yield evaluator

import os
from contextlib import closing

import pytest

from warpsmith.evaluators.arena import HostArena


@pytest.mark.parametrize("size", [0, 8192])
def test_shared_memory_keeps_its_size_also_under_a_python_as_conda_builds_it(monkeypatch, size):
    for name in ("os.memfd_create", "os.MFD_ALLOW_SEALING", "fcntl.F_ADD_SEALS"):
        monkeypatch.delattr(name, raising=False)
    with closing(HostArena(4096)) as arena:
        [file] = arena.files
        assert not os.get_inheritable(file)
        with pytest.raises(PermissionError):
            os.ftruncate(file, size)

"""The cache of compiled code. A small kernel stands for all, which take long to compile."""

import os
import shutil
import sys
from functools import partial

import pytest
from projects import sh

KERNEL = """
from ppo_anneal.ppo.kernels.cache import cache_folder, is_compiled
from ppo_anneal.ppo.kernels.decorators import entry_point

@entry_point
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()), is_compiled())
if not is_compiled():
    (cache_folder() / "ready").touch()
"""
READ_ONLY = """
import os, tempfile
def refuse(*given, **more): raise PermissionError
os.access, tempfile.TemporaryFile = lambda *given: False, refuse
"""


def run_in(folder, prelude="", **variables):
    command = sys.executable, "-c", f"{prelude}\nimport kernel"
    return sh(folder, *command, PPO_ANNEAL_CACHE="cache", **variables).split()


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    (folder / "kernel.py").write_text(KERNEL)
    assert run_in(folder) == ["42", "0", "False"]
    return folder


@pytest.fixture
def run(warm, tmp_path):
    shutil.copytree(warm, tmp_path, dirs_exist_ok=True)
    return partial(run_in, tmp_path)


def test_a_cut_or_empty_file_heals(run, tmp_path):
    for ending, size in (("nbc", 100), ("nbi", 0)):
        (path,) = tmp_path.glob(f"cache/kernels/*/*.{ending}")
        os.truncate(path, size)
        assert [run(), run()] == [["42", "0", "True"], ["42", "1", "True"]]


def test_a_read_only_cache_is_used_and_each_kind_of_cpu_has_its_own(run, tmp_path):
    assert run(READ_ONLY) == ["42", "1", "True"]
    assert run(NUMBA_CPU_NAME="generic") == ["42", "0", "False"]

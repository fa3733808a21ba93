import errno
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import STUDY, outputs, write_params

from ppo_anneal import RunError
from ppo_anneal.runner.store import Entry, Store, Usage

KEY, OTHER = "abc123" * 4, "def456" * 4


@given(st.binary(), st.dictionaries(st.text(min_size=1), st.binary()), st.integers(0, 10**6))
def test_an_entry_comes_back_whole_or_not_at_all(tmp_path_factory, lines, blobs, bit):
    said, entry = [], Entry(lines, blobs, True, False, ["a note"])
    store = Store(tmp_path_factory.mktemp("store"), said.append)
    store.put(KEY, entry)
    assert (store.get(KEY), store.get(OTHER), said) == (entry, None, [])
    (path,) = store.folder.glob("??/*")
    data = bytearray(path.read_bytes())
    data[bit // 8 % len(data)] ^= 1 << bit % 8
    path.write_bytes(data)
    assert (store.get(KEY), len(said)) == (None, 1)


def test_one_job_at_a_time_may_train_a_run(tmp_path):
    first, second = Store(tmp_path, print), Store(tmp_path, print)
    assert [first.claim(KEY), second.claim(KEY), second.claim(OTHER)] == [True, False, True]
    first.release(KEY)
    assert second.claim(KEY)


def test_shrinking_spares_what_the_job_is_training(tmp_path):
    store = Store(tmp_path, print)
    for key in (KEY, OTHER):
        store.put(key, Entry(b"x" * 100))
    store.claim(KEY)
    assert [usage.entries for usage in store.shrink(0)] == [1, 1]
    assert store.get(KEY)
    store.release(KEY)
    assert store.shrink(0)[1] == Usage(0, 0)


def test_the_limit_holds_while_a_study_runs(cli, here, monkeypatch):
    write_params(here, {"seeds": 12, "network.hidden": [32, 32], "compute.store_gb": 1e-4}, STUDY)
    put, sizes = Store.put, []

    def measured(store, *arguments):
        put(store, *arguments)
        sizes.append(sum(path.stat().st_size for path in store.folder.glob("??/*")))

    monkeypatch.setattr(Store, "put", measured)
    cli("compare --out small")
    assert 50_000 < max(sizes) <= 100_000
    assert len(outputs("small", ["models/ablation"])) == 2 * 2 * 12


def test_the_advice_on_a_full_disk_frees_space(cli, here, monkeypatch):
    write_params(here)
    cli("train")

    def full(path, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunError) as failure:
        patch.setattr(Path, "replace", full)
        Store(here / ".ppo-anneal/store", print).put(KEY, Entry())
    command = re.search("`ppo-anneal (.*?)`", str(failure.value))[1]
    assert "Removed 6 entries" in cli(command)


@pytest.mark.parametrize("folder", ["mine", "mine/ppo-anneal-store"])
def test_a_users_files_in_the_stores_folder_stay(folder, cli, here, monkeypatch):
    write_params(here)
    for name in ("v1/model.pt", "ab/" + "c" * 22, "jobs/notes.txt", "jobs/1-a", ".gitignore"):
        (here / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (here / folder / name).write_text("mine")
    planted = outputs(here, ["mine"])
    monkeypatch.setenv("PPO_ANNEAL_STORE", "mine")
    cli("train")
    assert "Removed 6 entries" in cli("gc --max-gb 0")
    assert planted.items() <= outputs(here, ["mine"]).items()

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import outputs, write_params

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


def test_one_job_at_a_time_may_train_a_learner(tmp_path):
    first, second = Store(tmp_path, print), Store(tmp_path, print)
    assert [first.claim(KEY), second.claim(KEY), second.claim(OTHER)] == [True, False, True]
    first.release(KEY)
    assert second.claim(KEY)


def test_shrinking_spares_what_a_running_job_has_used(tmp_path):
    job, collector = Store(tmp_path, print), Store(tmp_path, print)
    for key in (KEY, OTHER):
        job.put(key, Entry(b"x" * 100))
    for path in tmp_path.glob("??/*"):
        os.utime(path, (0, 0))
    with job.in_use():
        job.get(KEY)
        assert [usage.entries for usage in collector.shrink(0)] == [1, 1]
        assert job.get(KEY)
    assert collector.shrink(0)[1] == Usage(0, 0)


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

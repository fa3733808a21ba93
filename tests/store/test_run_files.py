"""What a run leaves in its folder is kept, and never loaded whole."""

import os
import shutil
import tracemalloc
from pathlib import Path

import pytest

import ppo_anneal
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workers.whole_run import WholeRun

pytestmark = pytest.mark.usefixtures("in_process")

LARGE = 200 << 20
RUN = Path("models/ablation/comparison/a/ppo/seed_0")


def leaving(size):
    def train(run):
        assert not any(run.folder.iterdir())
        with Path("folders.txt").open("a") as file:
            print(run.folder, file=file)
        (run.folder / "logs").mkdir()
        (run.folder / "logs/empty").touch()
        with (run.folder / "model").open("wb") as file:
            file.write(b"start")
            file.seek(size - 3)
            file.write(b"end")
        return 1.0

    return train


def compare(train, out, **settings):
    """Returns the folders that runs have worked in so far."""
    ppo_anneal.compare(trainer=train, arms={"a": {}}, settings={"seeds": 1} | settings, out=out)
    return Path("folders.txt").read_text().splitlines()


def assert_whole(folder, size):
    assert (folder / "logs/empty").exists()
    with (folder / "model").open("rb") as file:
        assert (file.read(5), file.seek(-3, os.SEEK_END), file.read()) == (
            b"start",
            size - 3,
            b"end",
        )


@pytest.mark.parametrize("shares_disk", [True, False])
def test_memory_does_not_grow_with_a_checkpoint(shares_disk, monkeypatch):
    if not shares_disk:  # the worker does not find the job's folder
        start = WholeRun.start

        def elsewhere(task, *given):
            object.__setattr__(task, "mark", Path("/nowhere", task.mark.name))
            return start(task, *given)

        monkeypatch.setattr(WholeRun, "start", elsewhere)
    compare(leaving(10), "imports")
    tracemalloc.start()
    try:
        compare(leaving(LARGE), "a")
        _, folder = compare(leaving(LARGE), "b")
        assert tracemalloc.get_traced_memory()[1] < LARGE / 2
    finally:
        tracemalloc.stop()
    assert (Path(folder) == ("a" / RUN).absolute()) == shares_disk
    assert Path(folder).exists() == shares_disk
    assert sorted(path.name for path in ("a" / RUN).iterdir()) == ["logs", "model"]
    assert_whole("b" / RUN, LARGE)
    assert ("a" / RUN / "model").samefile("b" / RUN / "model")
    store = Store(Path(".ppo-anneal/store"), print)
    assert store.shrink(1e6)[0].bytes == 0  # a link takes no room
    for out in "ab":
        shutil.rmtree(out)
    assert store.shrink(1e6)[0] == (0, LARGE + 10)


def test_an_edited_output_changes_no_other_and_lost_files_are_trained_again(capsys):
    train = leaving(100)
    compare(train, "a")
    ("a" / RUN / "model").write_bytes(b"x" * 100)
    assert len(compare(train, "b")) == 1
    assert_whole("b" / RUN, 100)
    (kept,) = Path(".ppo-anneal/store").glob("??/*.files")
    shutil.rmtree(kept)
    assert len(compare(train, "b")) == 1  # that folder still has them
    assert len(compare(train, "a")) == 2
    assert "files were deleted or changed" in capsys.readouterr().err
    assert_whole("a" / RUN, 100)
    assert ("a/attempts" / RUN.relative_to("models") / "model").read_bytes() == b"x" * 100

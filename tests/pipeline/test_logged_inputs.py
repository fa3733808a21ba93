"""DVC makes the report again when the logs of a study's arm change, however they are named."""

from pathlib import Path

import pytest

from ppo_anneal.pipeline.inputs import INPUTS, write_inputs
from ppo_anneal.pipeline.open_project import open_project


@pytest.mark.parametrize(
    ("file", "pattern"),
    [
        ("logs/old_1/progress.csv", "logs/old_*"),
        ("home/old_1/progress.csv", "~/old_*"),
        ("logs/old[1]/progress.csv", "logs/old[1]"),
        ("logs/export.csv", "logs/export.csv:old_*"),
    ],
)
def test_a_change_in_an_arms_logs_is_a_change_in_the_reports_inputs(
    file, pattern, here, in_process, monkeypatch
):
    monkeypatch.setenv("HOME", str(here / "home"))
    settings = {"ablation": {"studies": {"s": {"arms": {"now": {}, "old": {"logs": pattern}}}}}}
    Path(file).parent.mkdir(parents=True)
    written = set()
    with open_project(settings, print) as opened:
        for score in (10, 20):
            Path(file).write_text(f"step,return\n100,{score}\n")
            write_inputs(opened)
            written.add((INPUTS / "report.json").read_text())
    assert len(written) == 2

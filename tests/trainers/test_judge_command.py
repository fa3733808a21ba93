"""`ppo-anneal judge` on folders of logs, and on a CSV of scores."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from log_files import STEPS, events, monitors, progress
from projects import outputs


def write_runs(write=events, counts=(12, 9)):
    """Run i of `old` rises in a line to 100 + i, and of `new` to 200 + i."""
    for arm, top, count in zip(("old", "new"), (100, 200), counts, strict=True):
        for run in range(count):
            write(f"logs/{arm}_{run}", STEPS, (top + run) * STEPS / STEPS[-1])


def judged(cli, options=""):
    output = cli(f"judge 'old=logs/old_*' 'new=logs/new_*' --out o {options}")
    return output, pd.read_csv("o/data/report/scores.csv").set_index("seed")


@pytest.mark.parametrize("write", [events, monitors, progress])
def test_each_kind_of_log_gives_the_same_scores_and_pick(write, cli):
    write_runs(write)
    output, scores = judged(cli)
    assert "Ship new." in output
    assert scores.groupby("arm").size().to_dict() == {"old": 12, "new": 9}
    run = scores.loc["logs/new_0"]
    assert (run.final_return, run.return_auc) == pytest.approx((190.5, 101), abs=0.51)
    assert "logs/new_8" in Path("o/data/report/index.html").read_text()


def test_evaluations_decide_where_every_run_has_them(cli):
    write_runs(monitors)
    for folder in Path("logs").iterdir():
        final = 900 if "old" in folder.name else 10
        np.savez(folder / "evaluations.npz", timesteps=[5000, 10_000], results=[[0, 0], [final, 0]])
    output, scores = judged(cli)
    assert "Ship old." in output
    assert scores.evaluation_return["logs/old_0"] == 450
    assert "The final policy disagrees" in judged(cli, "--metric return_auc")[0]
    Path("logs/old_3/evaluations.npz").unlink()
    assert "logs/old_3 had none" in judged(cli)[0]


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def test_nothing_in_a_runs_folder_is_unpickled(cli):
    write_runs(monitors)
    np.savez("logs/old_0/evaluations.npz", timesteps=[1], results=np.array([Planted()], object))
    Path("logs/old_1/evaluations.npz").write_bytes(pickle.dumps(Planted()))
    assert judged(cli)[0].count("holds more than numbers") == 2
    assert not Path("unpickled").exists()


def test_a_run_that_was_resumed_counts_once(cli):
    write_runs()
    whole = judged(cli)[1].loc["logs/new_0"]
    returns = 200 * STEPS / STEPS[-1]
    events("logs/new_0", STEPS[:70], np.r_[returns[:50], np.zeros(20)])  # lost with the crash
    events("logs/new_0", STEPS[50:], returns[50:], began=9)
    assert judged(cli)[1].loc["logs/new_0"].return_auc == pytest.approx(whole.return_auc, rel=1e-3)


def test_short_says_how_a_run_that_ends_early_counts(cli):
    write_runs()
    events("logs/new_0", STEPS[:60], 200 * STEPS[:60] / STEPS[-1])
    Path("logs/new_empty").mkdir()
    scores = judged(cli)[1].final_return
    assert scores["logs/new_0"] == pytest.approx(120, abs=7)
    assert "logs/new_empty" not in scores
    assert scores["logs/old_0"] == pytest.approx(95, abs=0.5)
    failed = judged(cli, "--short failed")[1].final_return
    assert max(failed["logs/new_0"], failed["logs/new_empty"]) <= 1
    assert len(judged(cli, "--short drop")[1].final_return.dropna()) == 12 + 8


def test_runs_that_stop_early_do_not_cut_the_others_short(cli):
    for run in range(10):
        events(f"logs/new_{run}", STEPS, STEPS / 100 + run / 10)
        steps = STEPS[: 20 if run < 7 else 100]
        events(f"logs/old_{run}", steps, np.minimum(steps / 20, 60) + run / 10)
    output, scores = judged(cli)
    assert "Ship new" in output
    assert scores.groupby("arm").final_return.mean().tolist() == pytest.approx([96, 60], abs=1)


def test_a_run_that_stops_on_reaching_its_goal_has_not_failed(cli):
    for run in range(10):
        events(f"logs/old_{run}", STEPS, STEPS / 40 + run)
        steps = STEPS[: 50 if run < 4 else 100]
        events(f"logs/new_{run}", steps, np.minimum(steps / 10, 475 + run))
    output, scores = judged(cli)
    assert "Ship new" in output
    assert scores[scores.arm == "new"].final_return.min() > 450


def test_a_column_of_steps_can_be_named(cli):
    write_runs(progress)
    for file in Path("logs").glob("*/progress.csv"):
        file.write_text(file.read_text().replace("time/total_timesteps", "samples"))
    assert "name it with --step" in cli("judge 'a=logs/old_*' 'b=logs/new_*'", code=2)
    assert "Ship new" in judged(cli, "--step samples")[0]


def test_a_wandb_export_is_read_as_curves(cli):
    columns = {"Step": STEPS}
    for arm, top in (("constant", 100), ("decay", 200)):
        for seed in range(4):
            returns = np.where(seed % 2 * 100 == STEPS % 200, top + seed, np.nan)
            columns |= {f"{arm}-{seed} - score{end}": returns for end in ("", "__MIN", "__MAX")}
    pd.DataFrame(columns).to_csv("export.csv", index=False, quoting=1)
    output = cli("judge export.csv --out o")
    assert "Ship decay" in output
    assert "counts calls to log" in output
    scores = pd.read_csv("o/data/report/scores.csv").final_return
    assert scores.tolist() == pytest.approx([100, 101, 102, 103, 200, 201, 202, 203])


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("env_step,rew,rew:shaded,rew:seed_0", "", "holds curves"),
        ("Wall time,Step,Value,", "", "holds curves"),
        ("Step,calm-sun-1 - r,wild-sea-2 - r,odd-sky-3 - r", "", "choose an arm's columns"),
        ("epoch,constant,decay,cosine", "", "holds curves"),
        ("samples,constant,decay,cosine", "", "counts up"),
        (",constant,decay,cosine", "", "counts up"),
        ("step,reward,loss,arm", "--metric reward", "a table of curves"),
    ],
)
def test_a_table_of_curves_is_never_taken_for_scores(header, options, message, cli):
    last = {"arm": "ab", "": ("", "")}.get(header.split(",")[-1], "12")
    rows = [f"{step},{step % 7},{step % 11},{last[step > 5000]}" for step in STEPS.tolist()]
    Path("table.csv").write_text("\n".join([header, *rows, ""]))
    assert message in cli(f"judge table.csv {options}", code=2)


@pytest.mark.parametrize("counter", ["run", "Trial", "#", "seeds", "Notes"])
def test_a_counter_is_no_arm_though_a_schedule_may_be_named_step(counter, cli):
    rows = [f"{run},{run % 2 / 10},{0.5 + run % 3 / 10}" for run in range(1, 9)]
    Path("wide.csv").write_text("\n".join([f"{counter},constant,step", *rows]))
    assert "Ship step" in cli("judge wide.csv --out o")
    assert set(pd.read_csv("o/data/report/scores.csv").arm) == {"constant", "step"}


def test_a_file_that_is_cut_off_is_read_as_far_as_it_goes(cli):
    write_runs()
    (file,) = Path("logs/old_2").iterdir()
    file.write_bytes(file.read_bytes()[:-10])
    assert "is cut off or damaged" in judged(cli)[0]


def test_a_longer_arm_gets_no_credit_for_its_length(cli):
    for run in range(8):
        events(f"logs/old_{run}", STEPS, STEPS / 100 + run)
        events(f"logs/new_{run}", np.r_[STEPS, STEPS + 10_000], np.arange(1, 201) + run)
    output, scores = judged(cli)
    assert "compared over their first 10,000 steps" in output
    assert np.ptp(scores.groupby("arm").final_return.mean()) == pytest.approx(0)


def test_another_tag_is_offered_and_obeyed(cli):
    write_runs(lambda *run: events(*run, tag="my/score"))
    arms = "judge 'old=logs/old_*' 'new=logs/new_*' --out o"
    assert "only my/score" in cli(arms, code=2)
    assert not Path("o").exists()
    assert "Ship new" in cli(f"{arms} --curve my/score")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'old=logs/old_*' 'new=logs/nwe_*'", "matches no folder"),
        ("'old=logs/*' 'new=logs/new_*'", "is a run of both"),
        ("old=logs/old_0 logs/old_1", "Quote each"),
        ("'old=logs/old_*'", "two arms or more"),
        ("old=logs new=other", "so they are two runs"),
        ("old=logs/old_0 new=logs/new_0 --metric evaluation_return", "has no evaluation"),
        ("old=logs/old_0 new=logs/new_0 --metric reward", "no such score"),
        ("old=logs/old_0 new=logs/new_0 --margin=-1", "margin"),
        ("old=logs/old_0 new=logs/new_0 --short fail", "did you mean failed"),
        ("scores.csv --metric a", "is no file"),
    ],
)
def test_a_mistake_is_named(arguments, message, cli):
    write_runs()
    events("other", STEPS, STEPS)
    assert message in cli(f"judge {arguments}", code=2)


def test_the_reports_folder_is_no_run(cli):
    write_runs(counts=(3, 3))
    Path("logs/old_report").mkdir()
    cli("judge 'old=logs/old_*' 'new=logs/new_*' --out logs/old_report")
    assert len(pd.read_csv("logs/old_report/data/report/scores.csv")) == 6


def test_it_overwrites_only_its_own_report(cli):
    write_runs()
    Path("o/data/report").mkdir(parents=True)
    Path("o/data/report/report.md").write_text("mine")
    before = outputs("o")
    assert "did not write" in cli("judge old=logs/old_0 new=logs/new_0 --out o", code=2)
    assert outputs("o") == before


CLEAN = "arm,seed,reward\n" + "".join(
    f"{arm},{seed},{level + seed * 0.25}\n"
    for arm, level in (("old", -1.5), ("new", 12.5))
    for seed in range(8)
)
AS_SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "a title and blank rows": "My runs,,\n,,\n" + CLEAN.replace("new,0", "\n,,\nnew,0"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "typed": CLEAN.replace(",", " , ").replace("arm", "Arm").replace("-", "−"),
    "two files joined": CLEAN.replace("new,0", "arm,seed,reward\nnew,0"),
    "seeds as floats": CLEAN.replace("old,3,", "old,3.0,"),
}


def summary_of(cli, text, code=0):
    Path("scores.csv").write_bytes(text.encode())
    output = cli("judge scores.csv --metric reward --out o", code)
    return output if code else json.loads(Path("o/data/report/summary.json").read_text())


@pytest.mark.parametrize("kind", AS_SAVED)
def test_a_table_as_people_save_it(kind, cli):
    summary = summary_of(cli, AS_SAVED[kind])
    assert summary["comparisons"][0]["difference"] == 14
    assert summary["recommendations"][0]["arm"] == "new"
    assert summary == summary_of(cli, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(".", ","), "line 2, has 4 cells"),
        ("arm;seed;reward\na;0;1,234\nb;0;987\n", "decimals or thousands"),
        (CLEAN.replace("12.5", "NaT"), "in line 10, is 'NaT'"),
        (CLEAN.replace("seed", "reward"), "two columns named 'reward'"),
        (CLEAN + "Total,,96\n", "line 18, is a Total, and no run"),
        (CLEAN.replace("new,1", "new.,1"), "may be one and the same"),
        (CLEAN.replace("new,1", ",1"), "line 11 has no arm"),
        (CLEAN.replace("arm", "method"), "no header with a column `arm`"),
    ],
)
def test_a_table_that_could_be_misread_is_named(text, message, cli):
    assert message in summary_of(cli, text, code=2)


def test_an_arms_name_stays_text(cli):
    summary_of(cli, CLEAN.replace("new", "=1+<b>"))
    assert "<b>=1+&lt;b&gt;</b>" in Path("o/data/report/index.html").read_text()
    assert "'=1+<b>" in Path("o/data/report/scores.csv").read_text()


def test_a_table_with_a_column_for_each_arm(cli):
    Path("wide.csv").write_text(",sac,ppo\n0,9.5,1\n1,8.5,2\n,sac,ppo\n0,,3\n1,,nan\n")
    assert "1 run of ppo failed" in cli("judge wide.csv --out o")
    scores = pd.read_csv("o/data/report/scores.csv").groupby("arm").score.agg(list).to_dict()
    assert scores == {"sac": [9.5, 8.5], "ppo": [1, 2, 3, 0]}

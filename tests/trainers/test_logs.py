"""Reading other trainers' logs into runs."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from log_files import STEPS, events, monitors, progress

from ppo_anneal import InputError
from ppo_anneal.trainers.logs.arms import read_arms
from ppo_anneal.trainers.logs.series import MOST_POINTS, Series

pytestmark = pytest.mark.usefixtures("here")
RISING = STEPS / 10  # to 1,000
SB3 = "rollout/ep_rew_mean"
MONITOR_HEADER = '#{"t_start": 1000.5, "env_id": "A-v0"}\nr,l,t\n'


def read(pattern="a*", **options):
    return read_arms({"a": [pattern]}, **options).runs["a"]


def points(run):
    table = run.table("train")
    return table["step"].tolist(), table["train/episode_return"].tolist()


def evaluation(run):
    return run.table("evaluate")["return"].item()


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def vector_monitors(folder, num_envs, lengths, total=20_480):
    """Each copy plays episodes of these lengths, and the last one's until its steps are spent."""
    for copy in range(num_envs):
        lengths_played = [lengths[0] + copy, *lengths[1:], *[lengths[-1]] * total]
        ends = np.cumsum(lengths_played)
        ends = ends[ends <= total // num_envs]
        rows = [f"{n},{n},{t}\n" for n, t in zip(lengths_played, ends, strict=False)]
        write(f"{folder}/{copy}.monitor.csv", MONITOR_HEADER + "".join(rows))


def test_long_episodes_in_many_monitor_files_do_not_make_a_run_short():
    vector_monitors("a_good", 16, [10, 500])
    vector_monitors("a_poor", 16, [10])
    good, poor = read()
    assert good.state == poor.state == "finished"
    assert points(good)[0][-1] == points(poor)[0][-1] > 20_000
    assert (points(good)[1][-2:], points(poor)[1][-1]) == ([500, 500], 10)


def test_the_last_evaluation_counts_though_the_monitors_end_before_it():
    vector_monitors("a", 8, [240, 500])
    np.savez("a/evaluations.npz", timesteps=[18_432, 20_480], results=[[1, 3], [7, 9]])
    assert evaluation(*read()) == 8


def test_a_better_source_than_the_monitors_shows_that_a_run_is_short():
    for folder, total in (("a_0", 20_480), ("a_1", 17_000)):
        vector_monitors(folder, 16, [10, 500], total)
        progress(folder, np.linspace(total / 10, total, 10), np.zeros(10))
    assert [(run.state, run.note) for run in read()] == [
        ("finished", ""),
        ("short", "it ends at step 17,000 of 20,480"),
    ]


def test_each_run_is_evaluated_where_it_is_compared():
    for folder, count in (("a_0", 100), ("a_1", 30), ("b", 200)):
        steps = np.arange(1, count + 1) * 100
        progress(folder, steps, steps)
        np.savez(f"{folder}/evaluations.npz", timesteps=steps[9::10], results=steps[9::10, None])
    runs = read_arms({"a": ["a*"], "b": ["b"]}).runs
    assert [evaluation(run) for run in (*runs["a"], *runs["b"])] == [10_000, 3000, 10_000]
    assert points(runs["a"][1])[0][-1] == 3000


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [("a{seed}", "a*"), ("a{seed}/PPO_{n}", "a*"), ("a{seed}/PPO_{n}", "a*/PPO_*")],
)
@pytest.mark.parametrize("lengths", [(2, 100), (100, 2), (3, 0, 100, 30)])
def test_aborted_attempts_are_named_and_the_full_one_counts(folder, pattern, lengths):
    for seed in range(2):
        for n, length in enumerate(lengths):
            place = folder.format(seed=seed, n=n + 1)
            events(place, STEPS[:length], RISING[:length] + (length < 100), SB3, began=n)
    runs = read(pattern)
    assert [run.state for run in runs] == ["finished"] * 2 + ["left_out"] * (2 * len(lengths) - 2)
    assert points(runs[0]) == (STEPS.tolist(), RISING.tolist())
    assert "tfevents" in runs[2].name
    assert "another attempt at a0" in runs[2].note


def test_numbered_folders_side_by_side_are_seeds():
    for n, length in enumerate((100, 20, 20)):
        events(f"a/PPO_{n}", STEPS[:length], RISING[:length], SB3, began=n)
    assert [run.state for run in read("a/PPO_*")] == ["finished", "short", "short"]


def test_whole_event_files_in_several_folders_are_seeds():
    for n in range(4):
        events(f"a{n // 2}", STEPS, RISING, began=n)
    assert [run.state for run in read("a*/events*")] == ["finished"] * 4


def appended_monitors():
    for copy in (0, 1):
        rows = [f"{r},100,{place % 60 + 1}\n" for place, r in enumerate(RISING)][copy::2]
        write(f"a/{copy}.monitor.csv", MONITOR_HEADER + "".join(rows))


def overwritten(write_last_sitting):
    events("a", STEPS[:60], RISING[:60], SB3)
    events("a", STEPS[50:], RISING[50:], SB3, began=9)
    write_last_sitting("a", STEPS[50:], RISING[50:])


def aborted_resume():
    events("a", STEPS[:50], RISING[:50])
    events("a", STEPS[50:], RISING[50:], began=1)
    events("a", STEPS[50:53], np.zeros(3), began=2)


LOST = np.r_[STEPS[:70], STEPS[50:]], np.r_[RISING[:50], np.zeros(20), RISING[50:]]
RESUMED = {
    "Monitors are appended to": appended_monitors,
    "progress.csv is overwritten": lambda: overwritten(progress),
    "Monitors are overwritten": lambda: overwritten(monitors),
    "steps fall back in one event file": lambda: events("a", *LOST),
    "steps fall back in progress.csv": lambda: progress("a", *LOST),
    "steps restart in one event file": lambda: events("a", np.r_[STEPS[:60], STEPS[:40]], RISING),
    "a later resume is aborted": aborted_resume,
}


@pytest.mark.parametrize("how", RESUMED)
def test_a_resumed_run_has_its_true_curve(how):
    RESUMED[how]()
    assert points(read()[0]) == (STEPS.tolist(), RISING.tolist())


def test_steps_that_restart_with_an_untrained_return_are_a_new_attempt():
    events("a", np.r_[STEPS[:60], STEPS], np.r_[RISING[:60] / 2, RISING])
    run, aborted = read()
    assert points(run) == (STEPS.tolist(), RISING.tolist())
    assert aborted.state == "left_out"


def test_fine_tunes_are_compared_over_the_iterations_that_both_cover():
    for folder, first, last in (("a", 5400, 5600), ("b", 5450, 5700), ("c", 5600, 5700)):
        events(folder, range(first, last + 1), range(first, last + 1), "Train/mean_reward")
    runs, remarks, step_name = read_arms({"a": ["a"], "b": ["b"]})
    assert points(*runs["a"]) == points(*runs["b"]) == ([*range(5450, 5601)],) * 2
    assert step_name == "iterations"
    assert "over iterations 5,450 to 5,600" in " ".join(remarks)
    with pytest.raises(InputError, match="share no iterations: a ends at 5,600, and c begins"):
        read_arms({"a": ["a"], "c": ["c"]})
    events("d", STEPS, RISING)
    with pytest.raises(InputError, match="a has a return by iterations and d has a return by step"):
        read_arms({"a": ["a"], "d": ["d"]})


@pytest.mark.parametrize("start", ["1000.5", "1000.5123"])
def test_a_file_that_four_monitors_wrote_at_once_is_named(start):
    monitors("a_0", STEPS, RISING)
    Path("a_1").mkdir()
    random = np.random.default_rng(0)
    with ExitStack() as stack:
        files = [stack.enter_context(Path("a_1/monitor.csv").open("w")) for _ in range(4)]
        for file in files:
            header = MONITOR_HEADER.replace("1000.5", start if file is files[-1] else "1000.5")
            print(header, end="", file=file, flush=True)
        for time in np.cumsum(random.random(200)):
            length = random.integers(8, 73)
            print(f"{length}.0,{length},{round(time, 6)}", file=random.choice(files), flush=True)
    garbled = read()[1]
    assert garbled.state == "left_out"
    assert "a_1/monitor.csv is garbled" in garbled.note
    with pytest.raises(InputError, match="several Monitors write to one file"):
        read("a_1")


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("run-a-tag-return.csv", "Wall time,Step,Value", "1.7e9,{step},{value}"),
        ("progress.txt", "Epoch\tAverageEpRet\tTotalEnvInteracts", "1\t{value}\t{step}"),
        ("progress.txt", "Epoch\tAverageEpRet\tTime Steps", "1\t{value}\t{step}"),
        (
            "progress.csv",
            "env_runners/episode_return_mean,training_iteration,num_env_steps_sampled_lifetime,x",
            '{value},1,{step},"[1, 2]"',
        ),
        ("progress.csv", f"{SB3};time/total_timesteps", "{comma};{step}"),
        ("progress.CSV", "My run\n\nRollout/Ep Rew Mean , Step,", '"{value}", {step},\r\n,,'),
    ],
)
@pytest.mark.parametrize("pattern", ["a", "a/*"])
def test_a_table_as_a_trainer_or_a_spreadsheet_saves_it(name, header, row, pattern):
    values = RISING + 0.25
    rows = [
        row.format(step=step, value=value, comma=str(value).replace(".", ","))
        for step, value in zip(STEPS, values, strict=True)
    ]
    write(f"a/{name}", "\n".join([header, *rows]))
    assert points(*read(pattern)) == (STEPS.tolist(), values.tolist())


@pytest.mark.parametrize(
    ("rows", "state", "note"),
    [
        ("100,nan,1\n5000,2,1\n10000,3,1\n1010", "finished", ""),
        ("100,1,1\n5000,2,1\n10000,nan,1\n", "failed", "its return became undefined"),
        ("", "failed", "no point of a curve"),
        ("100,1,1\n10000,about 3,1\n", "left_out", "line 3, has 'about 3' under return"),
        ('100,1,1\n"10,000",3,1\n', "left_out", "decimals or thousands"),
        ("100,1,5,1\n10000,3,5,1\n", "left_out", "line 2, has 4 cells"),
    ],
)
def test_a_table_that_cannot_be_read_is_no_failed_run(rows, state, note):
    progress("a_0", STEPS, RISING)
    write("a_1/progress.csv", "step,return,loss\n" + rows)
    run = read()[1]
    assert run.state == state
    assert note in run.note


def test_tianshous_table_has_a_run_in_each_seeds_column():
    runs = {f"rew:seed_{seed}": RISING + seed for seed in range(3)}
    table = pd.DataFrame({"env_step": STEPS, "rew": RISING + 1, "rew:shaded": 1, **runs})
    table.to_csv("a.csv", index=False)
    assert [points(run)[1][-1] for run in read()] == [1000, 1001, 1002]
    assert [run.name for run in read("a.csv:*_[02]")] == ["a.csv:rew:seed_0", "a.csv:rew:seed_2"]


def test_a_wandb_export_of_groups_is_refused():
    write("a.csv", "Step,Group: x - r,Group: x - r__MIN,Group: x - r__MAX\n1,5,4,6\n2,6,5,7\n")
    with pytest.raises(InputError, match="Turn off the chart's grouping"):
        read()


def test_thinning_keeps_the_area_however_unevenly_a_curve_was_logged():
    random = np.random.default_rng(0)
    gaps = random.choice([10, 500], 20_000)
    curve = Series("r", 5400.0 + np.cumsum(gaps), gaps * np.linspace(0, 1, len(gaps)))
    thin = curve.thinned()
    assert (len(thin), thin.start, thin.end) == (MOST_POINTS, curve.start, curve.end)
    area = np.trapezoid(curve.values, curve.steps)
    assert np.trapezoid(thin.values, thin.steps) == pytest.approx(area, rel=1e-9)

import numpy as np
import pandas as pd
import pytest
from results import report_of, study, sure
from scipy import stats

from ppo_anneal import InputError, judge

NOISE = np.array([[3], [-2], [1], [-3], [2], [-1], [4], [-2], [1], [-1]])
REPORT = report_of(study(sure(), sure("up", 9), sure("same", NOISE), sure("twin", 8), margin=5))
SCORES = pd.DataFrame(REPORT.score_rows())


def test_it_gives_a_studys_verdicts_whatever_the_order_of_the_seeds():
    expected = pd.DataFrame(REPORT.summary()["comparisons"]).drop(columns="study")
    shuffled = SCORES.groupby("arm", sort=False).sample(frac=1, random_state=0)
    found = judge(shuffled, "return_auc", margin="5")
    same = ["arm", "difference", "p_value", "ci_low", "ci_high", "verdict", "seeds"]
    pd.testing.assert_frame_equal(found[same], expected[same])
    assert list(found) == [*expected, "note"]
    assert expected.verdict.tolist() == ["better", "equivalent", "better"]


def test_lower_can_be_better():
    scores = SCORES.assign(cost=SCORES.return_auc, max_drawdown=SCORES.return_auc)
    verdicts = [judge(scores, metric).verdict[0] for metric in ("cost", "-cost", "max_drawdown")]
    assert verdicts == ["better", "worse", "worse"]


def table(**arms):
    rows = [(arm, seed, score) for arm, each in arms.items() for seed, score in each.items()]
    return pd.DataFrame(rows, columns=["arm", "seed", "reward"])


def draws(mean, seeds):
    return dict(zip(seeds, np.random.default_rng(mean).normal(mean, 1, len(seeds)), strict=True))


@pytest.mark.parametrize(
    ("seeds", "note"),
    [
        (range(20), "The 20 seeds that both have are paired"),
        (range(100, 120), "b has 20 runs and a 30. All of them count"),
    ],
)
def test_thirty_runs_against_twenty(seeds, note):
    old, new = draws(10, range(30)), draws(14, seeds)
    (row,) = judge(table(a=old, b=new), "reward").itertuples()
    assert row.verdict == "better"
    assert row.difference == pytest.approx(np.mean([*new.values()]) - np.mean([*old.values()]))
    assert note in row.note


def test_without_seeds_the_test_is_welchs():
    old, new = draws(10, range(30)), draws(11, range(12))
    (row,) = judge(table(a=old, b=new).drop(columns="seed"), "reward").itertuples()
    welch = stats.ttest_ind([*new.values()], [*old.values()], equal_var=False)
    assert row.p_value == pytest.approx(welch.pvalue)


def test_a_crashed_seed_scores_nothing_and_is_named():
    old, new = draws(10, range(30)), draws(14, range(30))
    (row,) = judge(table(a=old, b=new | {3: np.nan}), "reward").itertuples()
    as_worst = np.mean([*(new | {3: 0}).values()])
    assert row.difference == pytest.approx(as_worst - np.mean([*old.values()]))
    assert "1 run of b failed" in row.note
    assert "seed 3" in row.note


def test_arms_that_agree_on_their_common_seeds_are_not_identical():
    scores = table(a=dict.fromkeys(range(5), 500), b=dict.fromkeys(range(5), 500) | {5: 20})
    assert judge(scores, "reward").difference.tolist() == [-80]


def test_the_baseline_can_be_named_whatever_the_order_of_the_rows():
    scores = table(a=draws(10, range(12)), b=draws(14, range(12)))
    found = judge(scores.sort_values("reward", ascending=False), "reward", baseline="a")
    pd.testing.assert_frame_equal(found, judge(scores, "reward"))
    with pytest.raises(InputError, match="no arm 'c' to be the baseline"):
        judge(scores, "reward", baseline="c")


def test_each_task_gets_a_verdict():
    easy = table(a=draws(10, range(20)), b=draws(19, range(20))).assign(task="easy")
    hard = table(a=draws(50, range(20)), b=draws(21, range(30, 45))).assign(task="hard")
    found = judge(pd.concat([easy, hard]), "reward")
    assert found.task.tolist()[:2] == ["easy", "hard"]
    assert found.verdict.tolist() == ["better", "worse", "inconclusive"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="arm"), "no column 'arm'"),
        (lambda frame: frame.rename(columns={"seed": "Seed"}), "column 'Seed': name it"),
        (lambda frame: pd.concat([frame, frame[:1]]), "has seed 0 twice"),
        (lambda frame: frame.assign(return_auc=pd.NaT), "NaT, which is no number"),
        (lambda frame: frame.assign(return_auc="oops"), "'oops', which is no number"),
        (lambda frame: frame.assign(return_auc=np.nan), "holds no score"),
        (lambda frame: frame.rename(columns={"final_return": "return_auc"}), "two columns named"),
        (lambda frame: frame.replace({"arm": {"twin": "UP"}}), "one and the same"),
        (lambda frame: frame.assign(task=frame.arm), "has no run on the task"),
        (lambda frame: frame[:60], "two arms or more"),
        (lambda frame: frame.to_dict(), "must be a pandas DataFrame"),
    ],
)
def test_a_table_that_cannot_be_read_is_named(change, message):
    with pytest.raises(InputError, match=message):
        judge(change(SCORES), "return_auc")

import numpy as np
import pandas as pd
import pytest
from results import report_of, study, sure

from ppo_anneal import InputError, judge

NOISE = np.array([[3], [-2], [1], [-3], [2], [-1], [4], [-2], [1], [-1]])
REPORT = report_of(study(sure(), sure("up", 9), sure("same", NOISE), sure("twin", 9), margin=5))
SCORES = pd.DataFrame(REPORT.score_rows())


def test_it_gives_a_studys_verdicts_whatever_the_order_of_the_seeds():
    expected = pd.DataFrame(REPORT.summary()["comparisons"]).drop(columns="study")
    shuffled = SCORES.groupby("arm", sort=False).sample(frac=1, random_state=0)
    found = judge(shuffled, "return_auc", margin="5")
    # Its intervals are narrower, since it keeps no share of α for seeds to come.
    same = ["arm", "difference", "p_value", "verdict", "seeds", "probability_of_improvement"]
    pd.testing.assert_frame_equal(found[same], expected[same])
    assert list(found) == list(expected)
    assert (found.ci_low >= expected.ci_low).all()
    assert expected.verdict.tolist() == ["better", "equivalent", "better"]


def test_lower_can_be_better():
    scores = SCORES.assign(cost=SCORES.return_auc, max_drawdown=SCORES.return_auc)
    verdicts = [judge(scores, metric).verdict[0] for metric in ("cost", "-cost", "max_drawdown")]
    assert verdicts == ["better", "worse", "worse"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="seed"), "no column 'seed'"),
        (lambda frame: frame.drop(index=63), r"'up' lacks the seeds \[3\]"),
        (lambda frame: pd.concat([frame, frame[:1]]), "has seed 0 twice"),
        (lambda frame: frame.assign(return_auc=frame.return_auc.shift()), "the worst score"),
        (lambda frame: frame[:60], "two arms or more"),
        (lambda frame: frame.to_dict(), "must be a pandas DataFrame"),
    ],
)
def test_a_table_that_cannot_be_paired_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        judge(change(SCORES), "return_auc")

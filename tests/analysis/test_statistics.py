import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from ppo_anneal.analysis.score_table import ScoreTable
from ppo_anneal.analysis.statistics import (
    fewest_seeds,
    holm,
    interquartile_mean,
    probability_of_improvement,
    seeds_to_settle,
    sign_flip_test,
)
from ppo_anneal.analysis.verdicts import compare_arms


def verdicts(differences, identical=(), higher=True):
    rows = np.asarray(differences, float)
    scores = {(None, arm): row for arm, row in [("base", 0 * rows[0]), *enumerate(rows)]}
    same_as = {(None, arm): "base" for arm in identical}
    table = ScoreTable(scores, [arm for _, arm in scores], higher, same_as=same_as)
    return list(compare_arms(table).values())


def test_ten_positive_differences():
    assert sign_flip_test(np.arange(1.0, 11), 0.05).p_value == 2 / 1024


@given(st.lists(st.integers(-20, 20), min_size=2, max_size=9))
def test_the_p_value_is_scipys_with_ties_too(tenths):
    values = np.array(tenths)
    theirs = scipy.stats.permutation_test(
        [values], np.sum, permutation_type="samples", n_resamples=np.inf
    )
    assert sign_flip_test(values / 10, 0.05).p_value == pytest.approx(theirs.pvalue)


@pytest.mark.parametrize("seeds", [6, 11, 30])
def test_the_interval_is_every_shift_that_the_test_accepts(seeds):
    values = np.random.default_rng(seeds).normal(size=seeds)
    test = sign_flip_test(values, 0.05)
    for end, outwards in ((test.ci_low, -1e-9), (test.ci_high, 1e-9)):
        assert sign_flip_test(values - end - outwards, 0.05).p_value <= 0.05
        assert sign_flip_test(values - end + outwards, 0.05).p_value > 0.05


def test_many_seeds_are_sampled_repeatably_and_agree_with_the_t_test():
    values = np.random.default_rng(0).normal(0.3, 1, 60)
    test = sign_flip_test(values, 0.05)
    assert test == sign_flip_test(values, 0.05)
    assert test.p_value == pytest.approx(scipy.stats.ttest_1samp(values, 0).pvalue, rel=0.3)


@given(st.lists(st.integers(-20, 20), min_size=6, max_size=9), st.integers(1, 20))
def test_equivalence_is_shown_exactly_when_the_interval_is_inside_the_margin(values, margin):
    test = sign_flip_test(np.array(values, float), 0.05, margin)
    inside = -margin < test.ci_low and test.ci_high < margin
    assert (max(test.p_above, test.p_below) <= 0.05) == inside


def test_the_probability_of_improvement_is_mann_and_whitneys():
    ours, theirs = np.random.default_rng(0).integers(5, size=(2, 12))
    statistic = scipy.stats.mannwhitneyu(ours, theirs).statistic
    assert probability_of_improvement(ours, theirs) == pytest.approx(statistic / 144)


def test_holm():
    assert holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])


def test_too_few_seeds_says_how_many():
    (one,) = verdicts([[1, 2, 3, 4, 5]])
    assert (one.verdict, one.seeds_needed, fewest_seeds(4, 0.05)) == ("too_few_seeds", 6, 8)


def test_an_identical_arm_takes_no_share_of_alpha():
    real, same = verdicts([[1, 2, 3, 4, 5, 6], [0] * 6], identical=[1])
    assert (real.verdict, real.p_adjusted, same.verdict) == ("better", 2 / 64, "identical")


def test_direction():
    assert [verdicts([range(1, 9)], higher=own)[0].verdict for own in (True, False)] == [
        "better",
        "worse",
    ]


def test_interquartile_mean():
    values = np.random.default_rng(0).normal(size=11)
    assert interquartile_mean(values) == pytest.approx(scipy.stats.trim_mean(values, 0.25))


@pytest.mark.parametrize("bimodal", [False, True], ids=["gaussian", "bimodal"])
def test_equal_arms_rarely_produce_a_winner(bimodal):
    generator, trials, false, uncorrected = np.random.default_rng(0), 2000, 0, 0
    for _ in range(trials):
        scores = generator.normal(size=(5, 10)) + bimodal * 20 * (generator.random((5, 10)) < 0.7)
        found = verdicts(scores[1:] - scores[0])
        false += any(own.verdict != "inconclusive" for own in found)
        uncorrected += any(own.p_value <= 0.05 for own in found)
    assert false / trials <= 0.05
    assert uncorrected / trials > 0.1


def test_a_real_effect_is_found_with_the_seeds_that_were_advised():
    generator = np.random.default_rng(0)
    pilot = scipy.stats.zscore(generator.normal(size=8), ddof=1) + 1.2
    advised = seeds_to_settle(pilot, comparisons=4, alpha=0.05)
    effects = np.array([[1.2], [0], [0], [0]])
    found = [verdicts(generator.normal(size=(4, advised)) + effects)[0].verdict for _ in range(300)]
    assert 0.7 < found.count("better") / len(found) < 0.92

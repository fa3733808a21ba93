import math
from itertools import islice

import numpy as np
import pytest
import scipy.stats
from hypothesis import assume, given
from hypothesis import strategies as st
from results import table_of

from ppo_anneal.analysis.score_table import Sample, ScoreTable
from ppo_anneal.analysis.statistics import (
    fewest_seeds,
    holm,
    lead_of,
    looks,
    probability_of_improvement,
    share_of_alpha,
)
from ppo_anneal.analysis.verdicts import compare_arms

SCORES = st.lists(st.integers(-20, 20), min_size=6, max_size=40).map(lambda v: np.array(v, float))


def verdicts(differences, identical=(), **rules):
    rows = np.asarray(differences, float)
    scores = {"base": 0 * rows[0], **dict(enumerate(rows))} | dict.fromkeys(identical, "base")
    table = table_of(scores, **{"first_seeds": len(rows[0])} | rules)
    return list(compare_arms([table], "base", range(len(rows)))[0].values())


def test_no_p_value_is_below_the_chance_that_every_seed_agrees():
    overlapping = table_of({"base": np.arange(10.0), "arm": np.arange(10.0) + 5})
    assert compare_arms([overlapping], "base", ["arm"])[0]["arm"].p_value == 2 / 1024
    assert verdicts([np.arange(1001.0, 1011)])[0].p_value == 2 / math.comb(20, 10)


def test_the_plain_test_is_the_paired_t_test_or_welchs():
    generator = np.random.default_rng(0)
    ours, theirs = generator.normal(1, 3, 12), generator.normal(size=12)
    paired = scipy.stats.ttest_rel(ours, theirs).pvalue
    assert lead_of(ours, theirs, 12).plain_p_value() == pytest.approx(paired)
    welch = scipy.stats.ttest_ind(ours, theirs[:7], equal_var=False).pvalue
    assert lead_of(ours, theirs[:7], 0).plain_p_value() == pytest.approx(welch)


def test_the_error_is_right_when_only_some_seeds_are_paired():
    generator, leads = np.random.default_rng(0), []
    for _ in range(3000):
        shared = generator.normal(0, 2, 40)
        ours, theirs = shared + generator.normal(size=(2, 40))
        leads.append(lead_of(ours, theirs[:10], 10))
    spread = np.std([lead.estimate for lead in leads])
    assert np.mean([lead.error**2 for lead in leads]) ** 0.5 == pytest.approx(spread, rel=0.04)


def test_seeds_are_paired_by_their_ids_in_any_order():
    generator = np.random.default_rng(0)
    base = generator.normal(0, 50, 40)
    arm = base + generator.normal(8, 1, 40)

    def verdict(ids):
        samples = {"base": Sample(base, tuple(ids[0])), "arm": Sample(arm[::-1], tuple(ids[1]))}
        table = ScoreTable(samples, list(samples), base.min())
        return compare_arms([table], "base", ["arm"])[0]["arm"].verdict

    assert verdict([range(40), range(39, -1, -1)]) == "better"
    assert verdict([range(40), range(40, 80)]) == "inconclusive"


@given(SCORES, SCORES, st.sampled_from([0.01, 0.05, 0.2]))
def test_the_bound_is_the_largest_lead_that_the_test_shows(ours, theirs, alpha):
    lead = table_of({"a": ours, "b": theirs}, first_seeds=6).lead("a", "b")
    bound = lead.at_least(alpha)
    assert bound <= lead.estimate
    assert lead.p_above(bound - 1e-4) <= alpha < lead.p_above(bound + 1e-4)


@given(SCORES, st.floats(0.5, 30), st.booleans())
def test_a_verdict_agrees_with_its_interval(differences, margin, higher):
    assume(differences.any())  # scores that all tie get no verdict
    (found,) = verdicts([differences], higher=higher, margin=margin + 1e-7)
    differs = found.ci_low > 0 or found.ci_high < 0
    assert (found.verdict in ("better", "worse")) == differs
    inside = max(-found.ci_low, found.ci_high) < margin + 1e-7
    assert (found.verdict == "equivalent") == (inside and not differs)


@given(st.integers(1, 100))
def test_the_shares_of_alpha_never_sum_to_more_than_one(first_seeds):
    shares = [share_of_alpha(look, first_seeds) for look in islice(looks(first_seeds), 60)]
    assert 0.98 < sum(shares) < 1


def test_the_probability_of_improvement_is_mann_and_whitneys():
    ours, theirs = np.random.default_rng(0).integers(5, size=(2, 12))
    statistic = scipy.stats.mannwhitneyu(ours, theirs).statistic
    assert probability_of_improvement(ours, theirs) == pytest.approx(statistic / 144)


def test_holm():
    assert holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])


def test_too_few_seeds_says_how_many():
    (one,) = verdicts([[-1, 2, 3, 4, 5]])
    assert (one.verdict, one.seeds_needed, fewest_seeds(4, 0.05)) == ("too_few_seeds", 6, 8)


def test_an_identical_arm_takes_no_share_of_alpha():
    (alone,) = verdicts([[21, 22, 23, 24, 25, 26]])
    real, same = verdicts([[21, 22, 23, 24, 25, 26], [0] * 6], identical=[1])
    assert (real.verdict, real.p_adjusted, same.verdict) == (
        "better",
        alone.p_adjusted,
        "identical",
    )


def test_direction():
    assert verdicts([range(11, 19)], higher=True)[0].verdict == "better"
    assert verdicts([range(11, 19)], higher=False)[0].verdict == "worse"


def test_a_small_lead_waits_for_the_seeds_that_would_show_a_failure():
    def verdict(seeds, lead):
        gains = lead + np.random.default_rng(0).normal(0, 1, seeds)
        (found,) = verdicts([gains], start=-400)
        return found.verdict, found.open_because

    assert verdict(10, lead=5) == ("inconclusive", "unseen_failures")
    assert verdict(40, lead=5) == ("better", None)
    assert verdict(10, lead=200) == ("better", None)
    assert verdict(40, lead=0) == ("inconclusive", "noise")


def test_a_real_effect_is_found_with_the_seeds_that_were_advised():
    generator = np.random.default_rng(0)
    effects = np.array([[0.5], [0], [0], [0]])
    pilot = scipy.stats.zscore(generator.normal(size=(4, 10)), axis=1, ddof=1) + effects
    advised = verdicts(pilot)[0].seeds_needed
    studies = (generator.normal(size=(4, advised)) + effects for _ in range(300))
    found = [verdicts(each, first_seeds=10)[0].verdict for each in studies]
    assert 0.7 < found.count("better") / len(found) < 0.95


@pytest.mark.parametrize(("seeds", "share"), [(10, 1 / 2), (20, 1 / 6), (40, 1 / 12), (60, 1 / 20)])
def test_a_favourite_that_goes_on_alone_spends_the_shares_of_its_own_looks(seeds, share):
    table = table_of({"favourite": np.arange(seeds), "rival": np.arange(10)}, first_seeds=10)
    assert table.lead("favourite", "rival").share == table.lead("rival", "favourite").share == share


def test_a_success_that_any_run_has_shown_is_allowed_for_in_every_arm():
    steady = {"pick": 100 + np.arange(60) % 3, "rival": 95 + np.arange(10) % 3}
    lucky = {"third": [50] * 9 + [495]}
    assert table_of(steady, first_seeds=10).lead("pick", "rival").at_least(0.05) > 0
    assert table_of(steady | lucky, first_seeds=10).lead("pick", "rival").at_least(0.05) < -50

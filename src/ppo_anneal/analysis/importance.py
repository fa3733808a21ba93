"""Which of a search's settings moved the score, from its candidates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.search import Tunable

FEWEST_CANDIDATES, MOST_CANDIDATES = 16, 300
CLEAR_EVIDENCE = 4.5  # the logarithm of how much likelier a setting must make the scores


class Importance(NamedTuple):
    share: float  # of the variance in the candidates' ranks that the other settings leave
    is_clear: bool


def search_importances(
    candidates: Sequence[Row], tunables: Sequence[Tunable], sign: int
) -> dict[str, Importance]:
    """Rate the settings that differ between a search's constants. One that failed ranks last."""
    rows = [row for row in candidates if row["side"] == "constant"][:MOST_CANDIDATES]
    # A row's score is a model's estimate, which would pass noise off as an effect.
    gains: list[Any] = [
        -np.inf
        if row["score"] is None
        else sign * row["observed" if "observed" in row else "score"]
        for row in rows
    ]
    values = {
        each.name: [each.position(row.get(each.key)) or 0.0 for row in rows]
        for each in tunables
        if not each.adapts and len(each.choices) != 1
    }
    return importances(values, gains) if values else {}


def importances(
    values: Mapping[str, Sequence[float]], gains: Sequence[float]
) -> dict[str, Importance]:
    """Rate each setting, the largest first. It is empty if the candidates are too few to tell.

    A model is fitted to the candidates' ranks, which no single failure can sway, with each setting
    and without it. A setting is clear if the ranks are far likelier with it.
    """
    if len(gains) < FEWEST_CANDIDATES:
        return {}
    # These are slow to import, and only a search's report needs them.
    from scipy.stats import rankdata

    from ppo_anneal.analysis.score_model import ScoreModel

    places, ranks = np.column_stack(list(values.values())), list(rankdata(gains)[:, None])
    with_all, found = ScoreModel(places, ranks, len(values)), {}
    for column, name in enumerate(values):
        without = ScoreModel(np.delete(places, column, axis=1), ranks, len(values))
        evidence = max(without.misfit - with_all.misfit, 0.0)
        share = 1 - math.exp(-2 * evidence / len(ranks))
        found[name] = Importance(share, evidence > CLEAR_EVIDENCE)
    return dict(sorted(found.items(), key=lambda item: -item[1].share))

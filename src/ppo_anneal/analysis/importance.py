"""Which of a search's settings moved the score, from its candidates."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppo_anneal.analysis.table import Row
from ppo_anneal.config.search import Tunable

FEWEST_CANDIDATES = 16
FOLDS, TREES, SHUFFLES = 4, 60, 8
CLEAR_SHARE, CLEAR_ERRORS = 0.05, 3.0  # of the variance, and in standard errors


class Importance(NamedTuple):
    share: float  # of the variance among the candidates' ranks; about 0 for no effect
    is_clear: bool


def search_importances(
    candidates: Sequence[Row], tunables: Sequence[Tunable], sign: int
) -> dict[str, Importance]:
    """Rate the settings that differ between a search's constants. One that failed ranks last."""
    rows = [row for row in candidates if row["side"] == "constant"]
    # A row's score is a model's estimate, which would pass noise off as an effect.
    gains: list[Any] = [
        -np.inf if row["score"] is None else sign * row.get("observed", row["score"])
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

    A forest predicts the ranks of candidates that it has not seen. A setting's share is how much
    worse it does once that setting's values are shuffled, so noise is credited to none.
    """
    if len(gains) < FEWEST_CANDIDATES:
        return {}
    # These take a second to import, and only a search's report needs them.
    from scipy.stats import rankdata
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.model_selection import KFold

    places, ranks = np.column_stack(list(values.values())), rankdata(gains)
    generator, losses = np.random.default_rng(0), np.zeros(places.shape)
    for seen, unseen in KFold(FOLDS, shuffle=True, random_state=0).split(places):
        forest = ExtraTreesRegressor(TREES, min_samples_leaf=3, random_state=0)
        forest.fit(places[seen], ranks[seen])
        errors = (forest.predict(places[unseen]) - ranks[unseen]) ** 2
        for column in range(places.shape[1]):
            shuffled = np.tile(places[unseen], (SHUFFLES, 1))
            shuffled[:, column] = generator.choice(places[:, column], len(shuffled))
            predicted = forest.predict(shuffled).reshape(SHUFFLES, -1)
            losses[unseen, column] = ((predicted - ranks[unseen]) ** 2).mean(0) - errors
    # A setting that decides everything doubles the variance when it is shuffled.
    losses /= 2 * ranks.var() or 1
    shares, noise = losses.mean(0), losses.std(0, ddof=1) / np.sqrt(len(ranks))
    found = {
        name: Importance(
            float(share.clip(0, 1)), bool(share > max(CLEAR_SHARE, CLEAR_ERRORS * error))
        )
        for name, share, error in zip(values, shares, noise, strict=True)
    }
    return dict(sorted(found.items(), key=lambda item: -item[1].share))

"""The saved view that `ppo-anneal ui` opens: the curves of the user's run and its baseline."""

import json
import re
from typing import Any

from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.labels import BASELINE_RUN

NAME = "ppo-anneal"
COLUMNS = (
    "tags.`recommended`",
    "tags.`verdict`",
    "tags.`metric`",
    "tags.`baseline`",
    "metrics.`verdict/difference`",
    "tags.`against_constant`",
)
MOVES_A_SETTING = re.compile(r"schedule\.(.+)_(final|decay|warmup|points|target_kl)")


def save_view(connection: Connection) -> str:
    """Store the view in the experiment. It returns the page's address, from the # on."""
    experiment = connection.experiment()
    runs = connection.client.search_runs([experiment], max_results=1000)
    shown = _run_and_baseline(runs)
    scheduled = dict.fromkeys(
        found[1]
        for run in shown or runs
        for key, value in sorted(run.data.params.items())
        if (found := MOVES_A_SETTING.fullmatch(key)) and value != "null"
        if value != "0.0" or found[2] == "final"
    )
    scores = ["score/evaluation_return", "score_std/evaluation_return", "score/return_auc"]
    metrics = ["train/episode_return", *(f"schedule/{name}" for name in scheduled)]
    view: dict[str, Any] = {
        "runsHiddenMode": "SHOW_ALL",
        "selectedColumns": [*COLUMNS, *(f"metrics.`{name}`" for name in scores)],
        "isAccordionReordered": True,  # or MLflow sorts the sections by name
        "compareRunSections": [
            {
                "uuid": NAME,
                "name": "Learning curves and schedules",
                "display": True,
                "isReordered": True,
                "columns": 2,
                "deleted": False,
                "isGenerated": False,
            }
        ],
        "compareRunCharts": [
            {
                "uuid": f"{NAME}-{index}",
                "type": "LINE",
                "metricSectionId": NAME,
                "metricKey": metric,
                "runsCountToCompare": 100,
                "xAxisKey": "step",
                "scaleType": "linear",
                "xAxisScaleType": "linear",
                "lineSmoothness": 0,
                "displayPoints": False,
                "useGlobalLineSmoothing": False,
                "range": {},
                "deleted": False,
                "isGenerated": False,
            }
            for index, metric in enumerate(metrics)
        ],
    }
    if shown:  # MLflow draws older runs on top, so an identical arm would hide the user's line
        ids = ", ".join(f"'{run.info.run_id}'" for run in shown)
        view["searchFilter"] = f"attributes.run_id IN ({ids})"  # a shared view keeps no hidden runs
    connection.client.set_experiment_tag(
        experiment, f"mlflow.sharedViewState.{NAME}", json.dumps(view)
    )
    # Without `workflowType`, MLflow opens on a page for language models.
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={NAME}"
    return f"#/experiments/{experiment}/runs?{query}"


def _run_and_baseline(runs: list[Any]) -> list[Any]:
    """Return the newest run of the user's settings or of a search's pick, and its baseline's."""
    for run in runs:  # the newest first
        tags = run.data.tags
        if tags.get("study") == "" or (tags.get("recommended") == "true" and "search" in tags):
            wanted = (run.info.run_id, tags.get(BASELINE_RUN))
            return [each for each in runs if each.info.run_id in wanted]
    return []

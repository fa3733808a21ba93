"""The saved view that `ppo-anneal ui` opens: learning curves and schedules, with all runs."""

import json
import re
from typing import Any

from ppo_anneal.tracking.connection import Connection

NAME = "ppo-anneal"
COLUMNS = ("tags.`verdict`", "metrics.`verdict/difference`", "tags.`against_constant`")
MOVES_A_SETTING = re.compile(r"schedule\.(.+)_(final|decay|warmup|points|target_kl)")


def save_view(connection: Connection) -> str:
    """It returns the page's address, from the # on."""
    experiment = connection.experiment()
    runs = connection.client.search_runs([experiment], max_results=100)
    scheduled = dict.fromkeys(
        found[1]
        for run in runs
        for key, value in sorted(run.data.params.items())
        if (found := MOVES_A_SETTING.fullmatch(key)) and value != "null"
        if value != "0.0" or found[2] == "final"
    )
    scores = ["score/return_auc", "score/final_return", "score/evaluation_return"]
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
    connection.client.set_experiment_tag(
        experiment, f"mlflow.sharedViewState.{NAME}", json.dumps(view)
    )
    # Without `workflowType`, MLflow opens on a page for language models.
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={NAME}"
    return f"#/experiments/{experiment}/runs?{query}"

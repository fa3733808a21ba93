"""Bring a project's pipeline files up to date. It adds to them, and keeps the user's edits."""

import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import CommentedMap

from ppo_anneal.cli.params_editor import dump_document, load_document, write_back
from ppo_anneal.cli.scaffold import PARAMS, TEMPLATE, stage_scripts
from ppo_anneal.config.project import FINAL_POLICY
from ppo_anneal.errors import InputError

MIRROR = "src/ppo_anneal"  # the first release's copy of the package
# Outputs that the first release did not have. DVC would delete whatever is in the way of one.
NEWER_OUTPUTS = ("data/inputs", "data/controls", "models/controls", "data/verdict.json")
# Sections of params.yaml that stages used to list. The stage `inputs` now speaks for them.
ONCE_LISTED = (
    "seeds",
    "env",
    "network",
    "pretrain",
    "ppo",
    "schedule",
    "evaluate",
    "ablation",
    "compute",
)


def upgrade(root: Path) -> list[str]:
    """Return the files that were changed. Nothing is written until all is known to fit."""
    if not (root / "dvc.yaml").exists():
        raise InputError(f"{root.resolve()} has no dvc.yaml: run this in a project that init made")
    pipeline, params = load_document(root / "dvc.yaml"), load_document(root / "params.yaml")
    before = {"dvc.yaml": dump_document(pipeline), "params.yaml": dump_document(params)}
    stages: Any = pipeline.get("stages") or {}
    template = load_document(TEMPLATE / "dvc.yaml")["stages"]
    _require_fit(root, stages, template)
    for position, (name, stage) in enumerate(template.items()):
        if name in stages:
            _update_stage(stages[name].get("do", stages[name]), stage.get("do", stage))
        else:
            stages.insert(position, name, stage)
    _judge_by_the_final_policy(params)
    _add_keys(params, load_document(PARAMS))
    (params.get("compute") or {}).pop("compile", None)

    after = {"dvc.yaml": dump_document(pipeline), "params.yaml": dump_document(params)}
    texts = {name: text for name, text in after.items() if text != before[name]}
    texts |= {
        name: script.decode()
        for name, script in stage_scripts().items()
        if not (root / name).exists()
    }
    gitignore = root / ".gitignore"
    ignored = gitignore.read_text(encoding="utf-8").splitlines() if gitignore.exists() else []
    wanted = [f"/{path}" for path in NEWER_OUTPUTS]
    if missing := [line for line in wanted if line not in ignored]:
        texts[".gitignore"] = "\n".join([*ignored, *missing, ""])
    for name, text in texts.items():
        write_back(root / name, text)
    if MIRROR in after["dvc.yaml"]:  # a stage of the user's own depends on it
        return list(texts)
    return [*texts, *_remove_mirror(root)]


def _require_fit(root: Path, stages: Any, template: Any) -> None:
    for name, stage in template.items():
        script = f"stages/{name}.py"
        if name not in ("inputs", "controls"):
            if name not in stages:
                raise InputError(
                    f"dvc.yaml has no stage {name}, so it cannot be brought up to date"
                )
        elif script not in str(stages.get(name)):
            needed = [script, *stage["outs"]]
            if name == "inputs":
                needed.append(NEWER_OUTPUTS[-1])
            taken = [path for path in needed if (root / path).exists()]
            if taken or name in stages:
                raise InputError(
                    f"the new stage {name} needs {', '.join(taken) or 'that name'}: rename yours"
                )


def _update_stage(stage: Any, template: Any) -> None:
    for path in list(stage.get("deps", ())):
        if path == "src/user_envs" or str(path).startswith(f"{MIRROR}/"):
            stage["deps"].remove(path)
    for key in list(stage.get("params", ())):
        if isinstance(key, str) and key.partition(".")[0] in ONCE_LISTED:
            stage["params"].remove(key)
    if not stage.get("params", True):
        del stage["params"]
    for field in ("deps", "params", "outs", "metrics"):
        for item in template.get(field, ()):
            path = next(iter(item)) if isinstance(item, dict) else item
            listed = list(stage.get(field, ()))
            if field == "metrics":
                listed += stage.get("outs", ())
            if not any(
                each == path or (isinstance(each, dict) and path in each) for each in listed
            ):
                # Never last, since the comments and blank lines that follow belong to what is.
                if field not in stage:
                    stage.insert(len(stage) - 1, field, [])
                stage[field].insert(0, item)


def _judge_by_the_final_policy(params: Any) -> None:
    """Earlier releases wrote their default, return_auc, into the file. It becomes the tiebreak.

    The key `tiebreak` marks a project that has been moved, so a later choice of return_auc stays.
    """
    ablation = params.get("ablation")
    if not isinstance(ablation, CommentedMap) or "tiebreak" in ablation:
        return
    if ablation.get("metric") == "return_auc":
        ablation["metric"] = FINAL_POLICY
    comment = "decides among arms that the metric cannot tell apart; null is off"
    _insert(ablation, 0, "tiebreak", "return_auc", comment)


def _add_keys(params: Any, template: Any) -> None:
    """Add the newer keys with their defaults, so that `dvc exp run -S` can set them."""
    for name, section in template.items():
        if params.get("trainer") and name not in ("tracking", "compute"):
            continue
        ours = params.get(name)
        if name not in ("seeds", "ablation") and isinstance(ours, CommentedMap):
            for key in (key for key in section if key not in ours):
                token = (section.ca.items.get(key) or [None] * 3)[2]
                comment = token and token.value.strip().partition("\n")[0].removeprefix("# ")
                _insert(ours, max(len(ours) - 1, 0), key, section[key], comment)


def _insert(section: CommentedMap, place: int, key: str, value: Any, comment: str | None) -> None:
    section.insert(place, key, value)
    if comment and not section.fa.flow_style():
        section.yaml_add_eol_comment(comment, key, column=0)


def _remove_mirror(root: Path) -> list[str]:
    """Left alone, the copy would hide every later version from the stages."""
    pipeline = root / "src/dvc.yaml"
    stages = load_document(pipeline).get("stages", {}) if pipeline.exists() else {}
    if list(stages) != ["package"] or stages["package"].get("cmd") != "ppo-anneal mirror":
        return []
    shutil.rmtree(root / MIRROR, ignore_errors=True)
    for name in ("src/dvc.yaml", "src/dvc.lock"):
        (root / name).unlink(missing_ok=True)
    return ["src/dvc.yaml (removed)"]

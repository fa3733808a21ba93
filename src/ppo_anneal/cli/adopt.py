"""`ppo-anneal adopt`: write a study's pick into params.yaml.

Arms start from the top of that file, so the pick would change every study. Each study is therefore
first pinned: it gets a copy of the settings that it started from, and reads only those.
"""

import copy
import itertools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ppo_anneal.analysis.formatting import listed
from ppo_anneal.cli.params_editor import rewrite
from ppo_anneal.config.dotted import flatten, merge
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import Resolver, parse, valid_project
from ppo_anneal.config.project import CONFIGURED, REFERENCE, Arm, Project, Study, StudySection
from ppo_anneal.config.run_config import AUTO, RunConfig
from ppo_anneal.errors import InputError, did_you_mean
from ppo_anneal.outputs.files import read_json
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.outputs.reader import stored_arm
from ppo_anneal.pipeline.inputs import INPUTS
from ppo_anneal.pipeline.output_folder import stored_settings
from ppo_anneal.pipeline.run import RunOptions, checked

Settings = dict[str, Any]  # nested plain data, as in params.yaml
# These say how a policy is scored, and not what it is. So the user's values stay.
SCORING = ("episodes", "reference")


def adopt(
    params: Path, folder: Path, study_name: str | None, arm_name: str | None, task: str | None
) -> None:
    summary = _read_summary(folder)
    source = stored_settings(folder) or read_params(folder / params.name)
    row = _recommendation(summary, valid_project(source).studies, study_name)
    name, picks = row["study"], row.get("tasks") or {}
    if task and task not in picks:
        raise InputError(f"the study {name} has no task {task!r}; {did_you_mean(task, picks)}")
    arm_name = arm_name or (picks[task] if task else row)["arm"]
    if arm_name is None:
        raise InputError(f"the study {name} has no pick: see its report, or name one with --arm")
    declared = source["ablation"]["studies"][name].get("arms") or {}
    if arm_name == (f"{REFERENCE}_rule" if REFERENCE in declared else REFERENCE):
        print(
            "There is nothing to adopt: keep your own rule (evaluate.reference), which no settings"
            " stand for. To take a trained arm all the same, name it with --arm."
        )
        return
    if list(declared.get(arm_name) or {}) == ["logs"]:
        raise InputError(
            f"{arm_name} is only logs, so its settings are unknown: write them into {params}"
            " yourself, or name a trained arm with --arm"
        )

    is_yours = arm_name.partition("@")[0] == CONFIGURED  # your settings, or a control of them
    old = read_params(params) if params.exists() else {}
    with checked(source, RunOptions(), lambda remark: None) as opened:
        study, resolve = opened.project.studies[name], opened.trainer.resolve
        yours = valid_project(old).configured.config if old else type(study.arms[0].config)()
        if type(yours) is not type(study.arms[0].config):
            raise InputError(f"{folder} was trained by another trainer than the one in {params}")
        _require_unchanged(folder, study)
        pick = _stored_pick(folder, summary, study, arm_name, task or _your_task(study, yours))
        wanted = _with_your_autos(pick.config, yours, resolve).effective()
        as_run = justifying = _pinned_study(source, name)
        if is_yours and not study.options.search:
            justifying = _with_arm(as_run, source, pick.config, resolve)

    before = yours.effective()
    if "evaluate" in wanted:
        wanted["evaluate"] |= {key: before["evaluate"][key] for key in SCORING}
    studies = _all_pinned(old, name, as_run, justifying)
    new = _with_changes(old, before, wanted)
    new["ablation"] = {**(old.get("ablation") or {}), "studies": studies}
    seeds = valid_project(new).configured.seeds
    if old and (had := valid_project(old).configured.seeds) != seeds:  # a budget had made them few
        new = {"seeds": len(had), **new}
        wanted["seeds"] = len(had)
    if new == old:
        print(f"{params} already holds {arm_name}, of the study {name}.")
        return
    rewrite(params, new)
    print(f"Adopted {arm_name}, of the study {name}, in {params}:")
    _print_changes(before, wanted)
    _print_studies((old.get("ablation") or {}).get("studies") or {}, studies)
    if is_yours and study.options.search:
        print("A search has no arms of yours, so its next report will leave this one out.")
    if not row.get("settled") and arm_name == row["arm"]:
        print("The pick is not settled: its report says how far it may be behind the best.")
    command = "dvc repro evaluate" if params.with_name("dvc.yaml").exists() else "ppo-anneal train"
    print(f"Next, raise the length of training if you wish, and run `{command}`.")


# Finding the pick


def _read_summary(folder: Path) -> Any:
    path = REPORT / "summary.json"
    if (folder / path).is_file():
        return read_json(folder / path)
    others = [each for each in sorted(Path().glob("runs/*")) if (each / path).is_file()]
    advice = f"name one of {listed(others)}" if others else "run a study, or `dvc pull`"
    raise InputError(f"there is no report in {folder / REPORT}: {advice}")


def _recommendation(summary: Any, studies: Collection[str], name: str | None) -> Settings:
    """Return that study's row of `recommendations`, or else the first study's."""
    rows = {row["study"]: row for row in summary["recommendations"] if row["study"] in studies}
    if not rows:
        raise InputError("that report holds none of the settings' studies, so it has no pick")
    if name and name not in rows:
        raise InputError(f"that report has no study {name!r}; {did_you_mean(name, rows)}")
    return rows[name or next(iter(rows))]


def _your_task(study: Study, yours: RunConfig) -> str | None:
    """Return the study's only task, or else the one that trains on what the user's settings do."""
    tasks = study.longest_tasks
    same = {arm.task for arm in study.arms if arm.task in tasks and arm.config.title == yours.title}
    if len(tasks) == 1:
        return tasks[0]
    if len(same) == 1:
        return same.pop()
    raise InputError(f"the study {study.name} has the tasks {listed(tasks)}: name one with --task")


def _require_unchanged(folder: Path, study: Study) -> None:
    """Refuse settings that have changed since the study ran, as it would be pinned to them."""
    changed: Settings = {}
    for arm in study.arms:
        folders = ArmFolders.of(folder, arm)
        if folders.manifest("train").exists():
            changed |= arm.config.changes_from(stored_arm(folders, arm)[0].config)
    noted = folder / INPUTS / "studies" / f"{study.name}.json"  # an arm's outputs have added seeds
    if noted.exists() and tuple(read_json(noted)["seeds"]) != study.arms[0].seeds:
        changed["seeds"] = study.arms[0].seeds
    if changed:
        raise InputError(
            f"{listed(changed)} changed after the study {study.name} ran: undo that and adopt"
            " first, or run the study again"
        )


def _stored_pick(folder: Path, summary: Any, study: Study, name: str, task: str | None) -> Arm:
    """Read the arm from its outputs, since params.yaml holds no control or search result."""
    prefix = "/".join(filter(None, (study.name, task))) + "/"
    names = [key.removeprefix(prefix) for key in summary["fingerprints"] if key.startswith(prefix)]
    if any(
        row["study"] == study.name and row["arm"] == CONFIGURED for row in summary["comparisons"]
    ):
        names.append(CONFIGURED)
    if name not in names:
        raise InputError(f"the study {study.name} has no arm {name!r}; {did_you_mean(name, names)}")
    in_study = Arm(study.name, name, study.arms[0].config, (), task)
    outside = Arm(None, name, in_study.config, ())
    own = outside if name == CONFIGURED else in_study
    for arm, folders_of in ((own, ArmFolders.of), (outside, ArmFolders.in_controls_stage)):
        folders = folders_of(folder, arm)
        if folders.manifest("train").exists():
            return stored_arm(folders, arm)[0]
    raise InputError(f"{folder} holds no settings of {name}: run `dvc pull`, or the study")


def _with_your_autos(pick: RunConfig, yours: RunConfig, resolve: Resolver) -> RunConfig:
    """Leave a setting at `auto` wherever that becomes the pick's value."""
    kept = pick
    for key in yours.unresolved():
        candidate = kept.with_settings({key: AUTO})
        if not resolve(candidate, candidate).changes_from(pick):
            kept = candidate
    return kept


# Keeping the studies as they were


def _pinned_study(settings: Settings, name: str) -> Settings:
    """Return the study's entry, with the settings that it starts from under `pinned`."""
    project, entry = valid_project(settings), copy.deepcopy(settings["ablation"]["studies"][name])
    if entry.get("search") and (schedule := (entry.get("base") or {}).get("schedule")):
        # The command `search` copies every key of `schedule` here, though most are not in use.
        unused = project.configured.config.without_schedules().plain()["schedule"]
        for key in [key for key in schedule if key in unused and schedule[key] == unused[key]]:
            del schedule[key]
    pinned = entry.pop("pinned", None)
    return {"pinned": _starting_settings(project) if pinned is None else pinned, **entry}


def _starting_settings(project: Project) -> Settings:
    """Return what a study reads of the top of the file, less the values that are defaults."""
    params, seeds = project.params, list(project.params.seeds)
    unread: Any = dict.fromkeys(("seeds", "schedule", "tracking", "compute"), True)
    unread["ablation"] = {"studies"}
    sections = params.model_dump(mode="json", exclude=unread, exclude_defaults=True)
    pinned = {name: section for name, section in sections.items() if section}
    if "seeds" not in params.model_fields_set:  # then the study chooses how many it needs
        return pinned
    return {"seeds": len(seeds) if seeds == list(range(len(seeds))) else seeds, **pinned}


def _with_arm(entry: Settings, source: Settings, config: RunConfig, resolve: Resolver) -> Settings:
    """Declare the configured run as an arm, since a pinned study no longer judges that run."""
    with_plain = entry | {"arms": {"-": {}, **entry["arms"]}}
    project = parse(source | {"ablation": {"studies": {"study": with_plain}}}, resolve)[0]
    plain, *declared = (arm.config for arm in project.studies["study"].arms)
    if any(not config.changes_from(each) for each in declared):
        return entry
    overrides = _with_changes({}, plain.effective(), config.effective())
    return merge(entry, {"arms": {_free_name("adopted", entry["arms"]): overrides}})


def _all_pinned(settings: Settings, name: str, as_run: Settings, justifying: Settings) -> Settings:
    """Pin every study of params.yaml. The one behind the pick goes first, if it is new there."""
    names = valid_project(settings).studies
    studies = {each: _pinned_study(settings, each) for each in names}
    for each in sorted(studies, key=lambda each: each != name):
        found = StudySection.model_validate(studies[each])
        if found == StudySection.model_validate(justifying):
            return studies
        if found == StudySection.model_validate(as_run):
            return studies | {each: studies[each] | {"arms": justifying["arms"]}}
    return {_free_name(name, studies): justifying, **studies}


def _free_name(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


# Changing the settings, and saying so


def _with_changes(written: Any, before: Settings, wanted: Settings) -> Settings:
    """Change only what differs. `written` may leave out defaults, which the other two hold."""
    changed = dict(written or {})
    for key in before.keys() - wanted.keys():
        changed.pop(key, None)
    for key, value in wanted.items():
        if key in before and _as_written(value) == _as_written(before[key]):
            continue
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            # A short form, such as `encoder: cnn`, has no keys to change.
            inner = changed.get(key) or {}
            value = _with_changes(
                inner if isinstance(inner, dict) else before[key], before[key], value
            )
        changed[key] = value
    return changed


def _as_written(value: Any) -> str:
    """JSON tells 1 from true, which Python's == does not."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _print_changes(before: Settings, wanted: Settings) -> None:
    old, new = ({k: _as_written(v) for k, v in flatten(each).items()} for each in (before, wanted))
    changed = [key for key in new | old if old.get(key, "{}") != new.get(key, "{}")]
    for key in changed:
        print(f"  {key}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}")
    if not changed:
        print("  Your settings are the same as its, so none changed.")


def _print_studies(before: Settings, studies: Settings) -> None:
    for name, entry in studies.items():
        if name not in before:
            print(f"Added the study as ablation.studies.{name}. Its runs come from the store.")
            if entry.get("max_hours"):
                print("It has max_hours, so it may train more runs whenever it is run again.")
        elif added := entry.get("arms", {}).keys() - (before[name].get("arms") or {}).keys():
            print(f"Added these settings to the study {name}, as the arm {listed(added)}.")
    if pinned := [name for name in before if before[name].get("pinned") is None]:
        print(
            f"Pinned {listed(pinned)}. A pinned study keeps the settings that it started from,"
            " whatever you change at the top, and no longer judges your settings."
        )

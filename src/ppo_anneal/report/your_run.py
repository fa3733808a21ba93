"""The answer to the user's own question: was the configured run worth it?"""

from ppo_anneal.analysis.formatting import listed, number
from ppo_anneal.analysis.race import Race
from ppo_anneal.analysis.results import ArmResult, mean
from ppo_anneal.analysis.study_result import StudyResult, metric_for
from ppo_anneal.config.project import CONFIGURED, FINAL_POLICY
from ppo_anneal.report import verdicts
from ppo_anneal.report.names import label, settings_in_words
from ppo_anneal.report.phrases import sentences

KEY = (None, CONFIGURED)


def alone(study: StudyResult) -> str:
    """For a run that no study judges."""
    arm, score = study.results[KEY], metric_for(study.members, FINAL_POLICY)
    run = f"Your run ({arm.config.describe_schedules() or 'no schedule'})"
    if arm.diverged.all():
        return f"{run} diverged in every seed."
    return f"{run} scored {number(mean(study.all_scores[score][KEY]))} in {score}."


def judged(study: StudyResult) -> str:
    """What to do, then the numbers. Empty if this study does not judge that run."""
    if KEY not in study.comparisons or study.recommended(None) is None:
        return ""
    arm, baseline = study.results[KEY], study.baseline(None)
    if arm.config == baseline.config:
        return (
            f"Your run is the baseline, {label(study, baseline.name)}. To judge a schedule of your"
            " own, set a key under schedule in params.yaml."
        )
    subject = f"Your run ({settings_in_words(study, *KEY)})"
    parts = [_advice(study), verdicts.explain(study, KEY, subject)]
    if outcome := _tiebreak(study):
        scores = verdicts.versus(study, KEY, baseline.name, by_tiebreak=True)
        if study.tiebreak == "return_auc":
            does = "learns faster" if outcome == "better" else "learns more slowly"
        else:
            does = f"is {outcome} on the tiebreak"
        parts.append(f"But it {does}: {scores}.")
    if study.comparisons[KEY].verdict == "better" and arm.config.scheduled():
        if KEY in study.controls:
            parts.append(f"{verdicts.control_verdict(study, KEY)}.")
        else:
            parts.append(verdicts.WITHOUT_CONTROLS)
    return sentences(*parts, verdicts.effects_of_schedules(study, KEY))


def _tiebreak(study: StudyResult) -> str | None:
    """Its verdict by the tiebreak, "better" or "worse", if only that tells them apart."""
    if study.comparisons[KEY].verdict not in ("equivalent", "inconclusive"):
        return None
    race, baseline = Race(study.table, None), study.arms[0]
    if race.is_slower(baseline, CONFIGURED) and _is_as_good(study, CONFIGURED, baseline):
        return "better"
    if race.is_slower(CONFIGURED, baseline) and _is_as_good(study, baseline, CONFIGURED):
        return "worse"
    return None


def _is_as_good(study: StudyResult, arm: str, other: str) -> bool:
    """On the seeds so far, and within the margin. Speed makes up for no worse a policy."""
    ours, theirs = (study.table.gains((None, each)).mean() for each in (arm, other))
    return bool(ours >= theirs - (study.margin(None) or 0))


def _advice(study: StudyResult) -> str:
    verdict, control = _tiebreak(study) or study.comparisons[KEY].verdict, study.controls.get(KEY)
    action = _action(study, study.results[KEY], study.baseline(None))
    if verdict == "better" and control and control.verdict == "constant_better":
        return "Hold one value throughout, rather than a schedule."
    if verdict == "inconclusive" and _pick_does_without(study):
        return f"There is no need to {action}: the pick does as well without."
    return {
        "better": f"It helps to {action}.",
        "worse": f"Don't {action}.",
        "equivalent": f"There is no need to {action}.",
        "inconclusive": f"There is no case yet to {action}.",
    }.get(verdict, "")


def _pick_does_without(study: StudyResult) -> bool:
    """Whether the study has settled on an arm that has none of the run's changes."""
    decision, yours = study.decision(None), study.results[KEY].config
    changes = yours.changes_from(study.baseline(None).config)
    from_pick = yours.changes_from(study.results[None, str(decision.pick)].config)
    return decision.settled and changes.keys() <= from_pick.keys()


def _action(study: StudyResult, arm: ArmResult, baseline: ArmResult) -> str:
    """What the arm does that the baseline does not, as a verb phrase."""
    actions, theirs = [], baseline.config.schedules()
    for name, schedule in arm.config.scheduled().items():
        if schedule == theirs.get(name):
            continue
        words = study.diagnostics.words_for(name, arm.config)
        start, end = schedule.at(schedule.warmup) or 0, schedule.at(1) or 0
        if schedule.target_kl:
            verb = "adapt"
        elif schedule.forms == ["warmup"]:
            verb = "warm up"
        elif end == start:
            verb = "schedule"
        else:
            verb = words.to_lower if end < start else words.to_raise
        actions.append(f"{verb} {words.noun}")
    changes = arm.config.changes_from(baseline.config)
    if others := [key for key in changes if not key.startswith("schedule.")]:
        actions.append(f"change {listed(others)}")
    return listed(actions or ["drop the baseline's schedule"])

"""Whether a study's answer is the same at each of its `lengths`."""

from ppo_anneal.analysis.formatting import listed, number
from ppo_anneal.analysis.race import shown_ahead
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.report.names import label
from ppo_anneal.report.phrases import sentences


def whether_the_answer_changed(study: StudyResult) -> str:
    """A sentence for each declared task. Empty without `lengths`."""
    if len(study.study.options.lengths) < 2:
        return ""
    return sentences(*(_on_task(study, str(task)) for task in study.study.longest_tasks))


def _on_task(study: StudyResult, longest: str) -> str:
    """Another pick is no change until the shorter run's is shown to fall behind."""
    declared = study.study.declared_task(longest)
    times = {task: each.times for task, each in study.study.lengths.items() if each.of == declared}
    picks = {task: study.recommended(task) for task in times}
    subject = f"On {declared}, the answer" if declared else "The answer"
    if None in picks.values():
        return ""
    others = {task: str(pick) for task, pick in picks.items() if pick != picks[longest]}
    if not others:
        lengths = listed(f"{each:g}×" for each in times.values())
        return f"{subject} did not change with the length: it is the same at {lengths}."
    overtaken = [task for task, arm in others.items() if shown_ahead(study.table, (longest, arm))]
    task = (overtaken or list(others))[0]
    theirs, ours = (
        number(study.table.scores[study.table.original((longest, str(arm)))].mean())
        for arm in (others[task], picks[longest])
    )
    facts = (
        f"the pick at {times[task]:g}× is {label(study, others[task])}, which at"
        f" {times[longest]:g}× scores {theirs} against {ours}"
    )
    if overtaken:
        return f"{subject} changed with the length: {facts}."
    return f"{subject} is not shown to change with the length: {facts}, too close to tell."

"""What to paste in order to use an arm: YAML, a command, and any code that its trainer gives."""

import io
import shlex
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from ppo_anneal.config.dotted import nest
from ppo_anneal.outcome.outcome import Outcome
from ppo_anneal.report.report import Report

SEQUENCE = "tag:yaml.org,2002:seq"


class Snippet(NamedTuple):
    title: str
    language: str  # of a fenced block in Markdown
    text: str


def snippets(report: Report, outcome: Outcome) -> list[Snippet]:
    """Each box names its arm. There is no YAML if the user's file has those settings already."""
    arm = report.arm_to_paste(outcome)
    if arm is None or report.written is None:
        return []
    found, which = [], outcome.titles[arm.name] + (f" on {arm.task}" if arm.task else "")
    if outcome.is_overall:  # that task's own pick may be another
        which += " (as the pick over all tasks)"
    if arm.config.changes_from(report.written):
        settings = _yaml(report.settings_for(arm))
        found.append(Snippet(f"What {which} changes in params.yaml", "yaml", settings))
        if report.adopt:
            options = ["--study", outcome.name] if len(report.studies) > 1 else []
            options += ["--task", str(outcome.task)] if outcome.task else []
            command = f"{report.adopt} {shlex.join(options)}".strip()
            found.append(Snippet("To write that into the file", "sh", command))
    command = report.command(arm)
    language = "python" if command.startswith("ppo_anneal.") else "sh"
    found.append(Snippet(f"To train {which}", language, command))
    if code := outcome.diagnostics.code_to_paste(outcome.results[arm.name]):
        found.append(Snippet("In your own script", "python", code))
    return found


def _yaml(settings: dict[str, Any]) -> str:
    """Write it as YAML 1.1 does, so that 1.0e-05 and 'off' mean the same to every reader."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 1000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.add_representer(
        _Inline, lambda writer, items: writer.represent_sequence(SEQUENCE, items, flow_style=True)
    )
    inline = {k: _Inline(v) if isinstance(v, list) else v for k, v in settings.items()}
    yaml.dump(nest(inline), stream)
    return stream.getvalue().removeprefix("%YAML 1.1\n---\n").rstrip()


class _Inline(list[Any]):
    """A list to write on one line."""

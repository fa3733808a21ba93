"""What to paste in order to use an arm: YAML, a command, and any code that its trainer gives."""

import io
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from ppo_anneal.analysis.results import ArmResult
from ppo_anneal.analysis.study_result import StudyResult
from ppo_anneal.config.dotted import nest
from ppo_anneal.report.report import Report


class Snippet(NamedTuple):
    title: str
    language: str  # of a fenced block in Markdown
    text: str


def snippets(report: Report, study: StudyResult, arm: ArmResult) -> list[Snippet]:
    """No YAML if the user's settings are this arm's already."""
    if report.yours is None:
        return []
    found, where = [], f", for {arm.arm.task}" if arm.arm.task else ""
    if arm.config.changes_from(report.yours):
        found.append(Snippet(f"Set in params.yaml{where}", "yaml", _yaml(report.settings_for(arm))))
    command = report.command_for(study, arm)
    language = "python" if command.startswith("ppo_anneal.") else "sh"
    found.append(Snippet(f"To train it{where}", language, command))
    if code := study.diagnostics.code_to_paste(arm):
        found.append(Snippet("In your own script", "python", code))
    return found


def _yaml(settings: dict[str, Any]) -> str:
    """As YAML 1.1 writes it, so that 1.0e-05 and 'off' mean the same to every reader."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 1000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.add_representer(
        _Inline, lambda writer, items: writer.represent_sequence(SEQUENCE, items, flow_style=True)
    )
    inline = {k: _Inline(v) if isinstance(v, list) else v for k, v in settings.items()}
    yaml.dump(nest(inline), stream)
    return stream.getvalue().removeprefix("%YAML 1.1\n---\n").rstrip()


SEQUENCE = "tag:yaml.org,2002:seq"


class _Inline(list[Any]):
    """A list to write on one line."""

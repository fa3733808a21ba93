"""`check`, `train`, `compare` and `search`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ppo_anneal.cli import released
from ppo_anneal.cli.arguments import search_ranges, with_only_study
from ppo_anneal.cli.check import cost, overview
from ppo_anneal.config.overrides import apply_overrides
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.config.ppo import PHASES
from ppo_anneal.errors import InputError
from ppo_anneal.outputs.files import read_json
from ppo_anneal.outputs.layout import REPORT, ArmFolders
from ppo_anneal.pipeline.dvc_rules import dvc_caller
from ppo_anneal.pipeline.exits import warn
from ppo_anneal.pipeline.output_folder import OutputFolder, as_extension
from ppo_anneal.pipeline.run import EVERY_STAGE, Caller, checked, run
from ppo_anneal.runner.progress import short
from ppo_anneal.runner.store import Store
from ppo_anneal.runner.workspace import store_folder

SEARCH = "search"  # the study's name


def check(params: Path, overrides: Sequence[str]) -> Iterator[str]:
    data, root = apply_overrides(read_params(params), overrides, warn), params.parent
    caller = dvc_caller(data, root) if (root / "dvc.yaml").exists() else Caller()
    with checked(data, root, caller, warn) as (project, catalog):
        for arm in project.arms:
            catalog.dataset(arm.config)  # read through; a stage reads only those it trains on
        folder = store_folder(root)
        yield from overview(project)
        yield from cost(project, catalog, Store(folder, warn) if folder else None)
        yield from released.remarks(project, root) if released.is_released(root) else ()


def train(settings: dict[str, Any], out: Path | None) -> None:
    folder = OutputFolder(out, remember=True)
    _run(settings | {"ablation": {}}, [*PHASES, "report"], folder)
    metrics = read_json(ArmFolders.of(folder.path, parse({})[0].configured).metrics)
    print(f"Evaluation return {short(metrics['return_mean'])}. Results are in {folder.path}")


def resume(settings: dict[str, Any], earlier: dict[str, Any], out: Path) -> None:
    settings = as_extension(settings, earlier)
    arm, old = (parse(each)[0].configured for each in (settings, earlier))
    manifests = [ArmFolders.of(out, arm).manifest(phase) for phase in ("train", "evaluate")]
    if arm == old and all(path.exists() for path in manifests):
        trained, evaluated = map(read_json, manifests)
        whole = trained["settings"]["ppo"].get("extra_steps", 0) == arm.config.ppo.extra_steps
        if (
            whole
            and trained["fingerprint"] == evaluated["fingerprint"]
            and tuple(trained["seeds"]) == arm.seeds
        ):
            print(f"The run in {out} has already finished. A larger --total-steps extends it.")
            return
    train(settings, out)


def compare(settings: dict[str, Any], out: Path | None) -> None:
    project, problems = parse(settings)
    if not project.studies and not problems:
        raise InputError(
            "there is no study to run: add one under ablation.studies, or give --preset"
        )
    folder = OutputFolder(out)
    _run(settings, EVERY_STAGE, folder)
    print(f"Report: {folder.path / REPORT / 'index.html'}")


def search(
    settings: dict[str, Any],
    words: Sequence[str],
    budget: int,
    margin: float | None,
    max_seeds: int | None,
    out: Path | None,
) -> None:
    options = {"ranges": search_ranges(words, settings), "budget": budget}
    study, folder = {"search": options, "margin": margin, "max_seeds": max_seeds}, OutputFolder(out)
    report = _run(with_only_study(settings, SEARCH, study), ["ablate", "report"], folder, False)
    print(f"To train it: {report.recommendation(report.studies[0], None)['command']}")
    print(f"Report: {folder.path / REPORT / 'index.html'}")


def _run(
    settings: dict[str, Any],
    stages: Sequence[str],
    folder: OutputFolder,
    judges_configured: bool = True,
) -> Any:
    report = run(
        settings, stages, Caller(claim_outputs=folder.claim, judges_configured=judges_configured)
    )
    from ppo_anneal.report.files import print_report

    assert report
    print_report(report)
    return report

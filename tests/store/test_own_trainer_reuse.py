"""Another trainer's runs are never stale, and never trained again without a word."""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from projects import commit, sh
from ruamel.yaml import YAML

import ppo_anneal
from ppo_anneal.config.dotted import nest
from ppo_anneal.runner.input_history import InputHistory
from ppo_anneal.runner.input_names import text_digest
from ppo_anneal.runner.reads import CLOCK_SECONDS, CommandRecord
from ppo_anneal.trainers.command.supervisor import run_supervised

PYTHON = sys.executable
READ = "import pathlib\ndef read(name): return pathlib.Path(name).read_text()\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def command(here, tmp_path_factory):
    """Run a command as a worker does. It gives its output, and a way to ask what has changed."""

    def run(*arguments, files=()):
        time.sleep(2 * CLOCK_SECONDS)  # or the files that the test wrote would be the run's own
        scratch = tmp_path_factory.mktemp("scratch")
        record = CommandRecord(scratch / "notes", arguments, files)
        code = run_supervised(arguments, record.variables, scratch / "output", None)
        output, reads = (scratch / "output").read_text().strip(), record.reads_outside([scratch])
        assert code == 0, output

        def changed():
            changes = InputHistory(scratch).changed(reads, files)
            return {change.name.partition(":")[2] for change in changes}

        return output, changed

    return run


SPAWNED = """
import multiprocessing
def value(): {}
if __name__ == "__main__":
    with multiprocessing.get_context("{}").Pool(1) as pool:
        print(pool.apply(value))
"""
CACHED = """
import os
if not os.path.exists("cache.txt") or os.path.getmtime("raw.txt") > os.path.getmtime("cache.txt"):
    open("cache.txt", "w").write(read("raw.txt"))
print(read("cache.txt"))
"""
COUNT = "print(len([name for name in os.listdir('levels') if name != 'log.txt']))"
# What `main.py` holds or `run.sh` does, the file that holds the value, and that file's text.
FILE_CASES = {
    "a child imports it": (
        SPAWNED.format("import env; return env.V", "forkserver"),
        "env.py",
        "V = {}",
    ),
    "a worker reads it": (SPAWNED.format("return read('v.txt')", "fork"), "v.txt", "{}"),
    "a subprocess reads it": ("import os; os.system('cat d/*')", "d/v.txt", "{}"),
    "an isolated Python reads it": (
        "import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', 'exec(open(\"e\" + \"v.py\").read())'])",  # noqa: E501
        "ev.py",
        "print({})",
    ),
    "it is saved back": (
        "import json; c = json.load(open('c.json')); json.dump(c, open('c.json', 'w'), indent=2); print(c['v'])",  # noqa: E501
        "c.json",
        '{{"v": {}}}',
    ),
    "a package's data": (
        "import pkgutil; print(int(pkgutil.get_data('rules', 'v.txt')))",
        "rules/v.txt",
        "{}",
    ),
    "a module named tokenizer": ("import tokenizer", "v.txt", "{}"),
    "sourced": ("#!/bin/sh\n. ./.env; echo $V", ".env", "V={}"),
    "an inner script": ('#!/bin/sh\nsh "$(dirname "$0")/bin/inner.sh"', "bin/inner.sh", "echo {}"),
    "a helper, after PYTHONPATH is set": (
        f"#!/bin/sh\n{PYTHON} -c pass\nPYTHONPATH=lib {PYTHON} -B -c 'import helper'",
        "lib/helper.py",
        "print({})",
    ),
}


def start(code):
    """Write a script, and return the command that runs it."""
    if code.startswith("#!"):
        write({"run.sh": code})
        return "sh", "run.sh"
    write({"main.py": READ + code})
    return PYTHON, "main.py"


@pytest.mark.parametrize(("code", "file", "text"), FILE_CASES.values(), ids=FILE_CASES)
def test_a_value_in_a_file(code, file, text, command):
    write({"rules/__init__.py": "", "tokenizer.py": "print(open('v.txt').read())"})
    write({file: text.format(1)})
    output, changed = command(*start(code))
    assert (output, changed()) == ("1", set())
    write({file: text.format(7)})
    assert changed() == {file}


@pytest.mark.parametrize(
    "code",
    [
        "#!/bin/sh\necho ${V:-1}",
        "import os; print(os.environ.copy().get('V', 1))",
        "import os; print({**os.environ}.get('V', 1))",
        "from omegaconf import OmegaConf; print(OmegaConf.load('config.yaml').v)",
    ],
    ids=["shell", "copy", "unpacked", "omegaconf"],
)
def test_a_value_in_a_variable(code, command, monkeypatch):
    write({"config.yaml": "v: ${oc.env:V,1}"})
    monkeypatch.setenv("UNRELATED", "1")
    output, changed = command(*start(code))
    monkeypatch.setenv("UNRELATED", "7")
    assert (output, changed()) == ("1", set())
    monkeypatch.setenv("V", "7")
    assert changed() == {"V"}


@pytest.mark.parametrize(
    "code",
    [
        f"import os; os.makedirs('levels', exist_ok=True); {COUNT}",
        f"import os; {COUNT}; open('levels/log.txt', 'a').write('x')",
        "#!/bin/sh\nls levels | grep -c txt; mkdir -p out; date > out/$$.csv; date > $$.csv",
    ],
    ids=["makedirs", "a log", "shell"],
)
def test_a_file_that_is_added_to_a_folder(code, command):
    write({"levels/1.txt": ""})
    runs = [command(*start(code)) for _ in range(2)]
    assert [(output, changed()) for output, changed in runs] == [("1", set())] * 2
    write({"levels/2.txt": ""})
    assert all(changed() in ({"levels"}, {"levels/2.txt"}) for _, changed in runs)


def test_every_run_that_uses_a_cache_depends_on_its_source(command):
    write({"raw.txt": "1"})
    runs = [command(*start(CACHED)) for _ in range(2)]
    assert [(output, changed()) for output, changed in runs] == [("1", set())] * 2
    write({"raw.txt": "7"})
    assert [changed() for _, changed in runs] == [{"raw.txt"}] * 2


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no shared memory")
def test_a_file_in_shared_memory(command):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        write({f"{folder}/v.txt": "1"})
        output, changed = command(*start(f"print(read('{folder}/v.txt'))"))
        write({f"{folder}/v.txt": "7"})
        assert (output, changed()) == ("1", {f"{folder}/v.txt"})


@pytest.mark.parametrize("is_our_python", [True, False])
def test_a_simulator_that_is_installed_again(is_our_python, command, tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("venv") / "site-packages"
    record = packages / "my_sim-1.0.dist-info/RECORD"
    write({packages / "sim/__init__.py": "", record.with_name("METADATA"): "Version: 1.0"})
    write({record: "sim/__init__.py,sha256=a,0\nsim/robot.xml,sha256=1,1\n"})
    monkeypatch.setenv("PYTHONPATH", str(packages))
    if is_our_python:
        monkeypatch.syspath_prepend(packages)
    changed = command(*start("import sim"))[1]
    assert not changed()
    write({record: record.read_text().replace("=1", "=7")})
    assert changed() == {"sim" if is_our_python else str(record)}


def test_under_a_shell_only_what_git_would_track_counts(command, here):
    sh(here, "git", "init", "-q")
    write({".gitignore": "/scratch\n", "v.txt": "1", "clock.txt": "0", "train.py": "x = 1"})
    changed = command(*start("#!/bin/sh\ntrue"), files=["!clock.txt"])[1]
    write({"scratch/a.txt": "", "README.md": "", "study.log": "", "params.yaml": "seeds: 3"})
    write({"out/settings.json": '{"ablation": {}}', "out/models/ppo/seed_0/model.zip": ""})
    write({"clock.txt": "1", "train.py": "x = 1  # one"})
    commit(here)
    assert not changed()
    Path("v.txt").unlink()
    assert changed() == {"v.txt"}


def test_a_python_that_asks_about_its_machine_depends_only_on_what_it_reads(command):
    code = "import platform, subprocess; platform.processor(); subprocess.run(['git', 'version'])"
    changed = command("env", "A=1", *start(code))[1]
    write({"other.py": "x = 1"})
    assert not changed()


@pytest.mark.parametrize(
    ("suffix", "text", "same", "other"),
    [
        (".py", "x = 1", '"""Doc."""\n# c\nx=(1)\n', "x = 7"),
        (".py", '"""-v 1"""\nf(__doc__)', '"""-v 1"""\nf(__doc__)  # c', '"""-v 7"""\nf(__doc__)'),
        (".json", '{"v":1}', '{\n "v": 1\n}\n', '{"v":1.0}'),
        (".yaml", "v: [1]", "# c\nv:\n  - 1\n", "v: ['1']"),
        (".yaml", "v: 1", "v:  1", "# @package _global_\nv: 1"),
        (".toml", "v=1", "v = 1 # c", "v=7"),
        (".sh", "a \\\n -v 1\n", "# c\n\na \\\n -v 1\n", "a \\\n# c\n -v 1\n"),
    ],
)
def test_comments_and_layout_do_not_count(suffix, text, same, other):
    first, second, third = (text_digest(suffix, each.encode()) for each in (text, same, other))
    assert first == second != third


# Whole jobs.

TRAIN = """
import pathlib, sys, rules
folder, seed, *values = sys.argv[1:]
open("calls.log", "a").write("x")
score = rules.GAIN * sum(map(float, values)) + int(seed)
pathlib.Path(folder, "progress.csv").write_text(f"step,return\\n1,{score}\\n2,{score}\\n")
"""
COMMAND = f"{PYTHON} train.py {{folder}} {{seed}} {{a}} {{b}}"


def params(**settings):
    usual = {"seeds": 2, "trainer.command": COMMAND, "hyperparams": {"a": 1, "b": 0}}
    YAML().dump(nest(usual | {"compute.workers": 1} | settings), Path("params.yaml"))


@pytest.fixture
def calls(here):
    """A function that gives the number of runs that were trained since its last call."""
    write({"train.py": TRAIN, "rules.py": "GAIN = 1", "calls.log": ""})

    def since_last_call():
        count = len(Path("calls.log").read_text())
        write({"calls.log": ""})
        return count

    return since_last_call


def kept(out):
    return json.loads(Path(out, "data/train/run.json").read_text()).get("kept")


@pytest.mark.usefixtures("processes")
def test_comments_and_the_order_of_keys_retrain_nothing_and_an_edit_is_named(cli, calls):
    params()
    cli("train --no-tracking --out a")
    write({"train.py": f"# A comment.\n{TRAIN}", "rules.py": "GAIN   =   1\n"})
    params(hyperparams={"b": 0, "a": 1})
    assert "runs are new" not in cli("train --no-tracking --out a")
    assert calls() == 2
    write({"rules.py": "GAIN = 7"})
    said = r"runs are new because rules.py changed: the store held 2 of them, which took [\d.]+ s"
    assert re.search(said, cli("check -S seeds=3"))
    output = cli("train --no-tracking --out b --seeds 3")
    assert re.search(said, output)
    assert calls() == 3
    assert "Nothing has changed" in cli("keep")


@pytest.mark.usefixtures("processes")
def test_more_seeds_are_not_blamed_on_the_other_script(cli, calls):
    write({"other.py": TRAIN + "pass"})
    arms = {"one": {}, "two": {"hyperparams": {"script": "other.py"}}}
    params(
        **{"trainer.command": COMMAND.replace("train.py", "{script}")},
        **{"hyperparams.script": "train.py", "ablation.studies.s.arms": arms, "seeds": 1},
    )
    cli("compare")
    assert "because" not in cli("check -S seeds=2") + cli("compare --seeds 2")
    assert calls() == 4


@pytest.mark.usefixtures("processes")
def test_keep_reuses_runs_across_the_changes_that_it_was_given_and_no_other(cli, calls):
    params()
    cli("train --no-tracking --out a")
    write({"train.py": TRAIN + "print('done')"})
    assert "kept across the change to train.py" in cli("keep")
    write({"rules.py": "GAIN = 1; UNUSED = 0"})
    assert "kept across the change to rules.py" in cli("keep")
    calls(), cli("train --no-tracking --out b --seeds 3")
    assert calls() == 1
    (sentence,) = kept("b")
    assert sentence.startswith("Seeds 0, 1 of configured ran before a change to rules.py, train.py")
    write({"rules.py": "GAIN = 7"})
    cli("train --no-tracking --out c")
    assert pd.read_csv("c/data/train/telemetry.csv")["train/episode_return"].max() == 8
    assert not kept("c")


@pytest.mark.usefixtures("processes")
def test_a_folder_goes_on_after_keep_and_its_report_says_what_was_kept(cli, calls):
    write({"run.sh": f'{PYTHON} train.py "$@"; date > "last-$2.txt"', "unused.txt": "1"})
    arms = {"one": {}, "two": {"hyperparams": {"a": 2}}}
    command = "sh run.sh {folder} {seed} {a} {b}"
    params(**{"trainer.command": command, "ablation.studies.s.arms": arms, "compute.workers": 2})
    cli("compare --out a")
    assert "runs are new" not in cli("compare --out a")
    write({"unused.txt": "7"})
    assert "ppo-anneal keep" in cli("compare --out a", code=2)
    assert "the change to unused.txt." in cli("keep")
    for line in ("compare --out a", "report a"):
        said = " ".join(cli(line).split())
        assert "Seeds 0, 1 of two ran before a change to unused.txt" in said
    assert calls() == 4


FUNCTION = """
import json, os, pathlib, subprocess, tempfile
import numpy as np

def train(run):
    open("calls.log", "a").write("x")
    scratch = tempfile.mkdtemp(dir=".")
    subprocess.run(f"echo {run.seed} > sim.txt; cp v.txt {scratch}/v.txt", shell=True)
    value = float(open(f"{scratch}/v.txt").read()) + 0 * float(open("sim.txt").read())
    settings = json.load(open("config.json"))
    json.dump(settings, open("config.json", "w"), indent=run.seed)
    return value * settings["gain"]
"""


@pytest.mark.usefixtures("processes")
def test_a_function_may_read_back_what_it_and_its_simulator_write(cli, calls):
    def scores(out):
        cli(f"train --no-tracking --out {out}")
        assert not kept(out)
        return pd.read_csv(f"{out}/data/evaluate/episodes.csv")["return"].tolist(), calls()

    write({"mine.py": FUNCTION, "v.txt": "1", "config.json": '{"gain": 1}'})
    params(**{"trainer.command": None, "trainer.function": "mine:train"})
    assert [scores("a"), scores("b")] == [([1, 1], 2), ([1, 1], 0)]
    write({"v.txt": "7"})
    assert [scores("c"), scores("d")] == [([7, 7], 2), ([7, 7], 0)]


EDITED_MEANWHILE = """
import ctypes, os

def train(run):
    value = {read}
    if run.seed == 1 and os.lstat("edit").st_size:  # by C code, so as unseen as the user's editor
        ctypes.CDLL(None).system(b"printf 22 > data/v.txt; touch data/w.txt; : > edit")
    return 100 * value + run.seed
"""


@pytest.mark.usefixtures("processes")
@pytest.mark.parametrize(
    ("read", "settings", "named"),
    [
        ("len(open('data/v.txt').read())", {}, "data/v.txt"),
        ("len(os.listdir('data'))", {}, "the folder data"),
        ("os.lstat('data/v.txt').st_size", {"hyperparams.file": "data/v.txt"}, "data/v.txt"),
        ("os.lstat('data/v.txt').st_size", {"trainer.files": ["data"]}, "data"),
    ],
    ids=["opened", "listed", "named in the settings", "named in files"],
)
def test_data_that_is_edited_during_a_job_is_named_and_its_runs_are_not_reused(
    read, settings, named, cli
):
    def scores(out):
        cli(f"train --no-tracking --out {out}")
        return pd.read_csv(f"{out}/data/evaluate/episodes.csv")["return"].tolist()

    write({"mine.py": EDITED_MEANWHILE.format(read=read), "data/v.txt": "1", "edit": "yes"})
    params(**{"trainer.command": None, "trainer.function": "mine:train", "seeds": 4}, **settings)
    assert scores("a") == [100, 101, 202, 203]
    assert kept("a")[0].startswith(f"{named} changed during training")
    write({"data/v.txt": "1"})
    Path("data/w.txt").unlink()
    assert (scores("b"), kept("b")) == ([100, 101, 102, 103], None)


def test_keep_is_not_advised_for_a_folder_whose_inputs_are_not_remembered(cli, calls):
    params(seeds=1)
    cli("train --no-tracking --out a")
    shutil.rmtree(".ppo-anneal/inputs")  # as for a folder of an earlier release
    write({"train.py": TRAIN + "print('done')"})
    said = cli("train --no-tracking --out a", code=2)
    assert "choose another --out" in said
    assert "keep" not in said


SUBPROCESS_ENV = """
import multiprocessing

def step():
    import rules
    return rules.GAIN

def train(run):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(step)
"""


@pytest.mark.usefixtures("processes")
def test_what_only_a_functions_children_import_counts_and_nothing_else(cli, calls):
    write({"mine.py": SUBPROCESS_ENV})
    params(**{"trainer.command": None, "trainer.function": "mine:train", "seeds": 1})
    assert "Evaluation return 1.0" in cli("train --no-tracking")
    write({"rules.py": "GAIN = 7", "train.py": ""})
    output = cli("train --no-tracking")
    assert "because rules.py changed" in output
    assert "Evaluation return 7.0" in output


@pytest.mark.usefixtures("processes")
def test_keep_works_without_params_after_a_job_that_has_replaced_some_runs(cli, calls):
    """As for a notebook's study, which is stopped once its message has been read."""

    def compare():
        settings = {"seeds": 3, "compute.workers": 1}
        return ppo_anneal.compare(arms={"a": {}}, settings=settings, trainer="mine:train")

    mine = "import os\ndef train(run):\n    open('calls.log', 'a').write('x')\n"
    write({"mine.py": mine + "    return run.seed"})
    compare()
    stop = "    if run.seed: os.kill(os.getppid(), 2); __import__('time').sleep(200)\n"
    write({"mine.py": mine + stop + "    return run.seed"})
    with suppress(KeyboardInterrupt):
        compare()
    assert "kept across the change to mine.py" in cli("keep")
    calls(), compare()
    assert calls() == 0


def test_a_file_that_another_run_has_just_saved_back_is_an_input(command):
    write({"c.json": "1"})
    saves_back = "import json; c = json.load(open('c.json')); json.dump(c, open('c.json', 'w'))"
    reader = CommandRecord(Path("notes"), arguments := start("read('c.json')"), ())
    command(PYTHON, "-c", saves_back)
    sh(Path(), *arguments, **reader.variables)
    assert "file:c.json" in reader.reads_outside([])


def test_a_checkpoint_that_c_code_writes_is_no_input(command):
    code = "import torch; torch.save(1, 'best.pt'); print(torch.load('best.pt'))"
    write({"best.pt": "an earlier one"})
    output, changed = command(*start(code))
    write({"best.pt": "a later one"})
    assert (output, changed()) == ("1", set())

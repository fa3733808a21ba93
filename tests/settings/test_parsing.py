from pathlib import Path

import pytest

from ppo_anneal.config.dotted import nest
from ppo_anneal.config.params_file import read_params
from ppo_anneal.config.parsing import parse
from ppo_anneal.errors import InputError, without_credentials

ROOT = Path(__file__).parents[2]
SHIPPED = Path(__file__).parents[1] / "fixtures" / "params-v1.yaml"


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9)
)


def problems(settings):
    return parse(nest(settings))[1]


def test_the_first_releases_file_is_refused_only_for_the_key_that_upgrade_removes():
    (problem,) = parse(read_params(SHIPPED))[1]
    assert "compute.compile = False: unknown key" in problem


def test_the_shipped_file_is_valid_and_holds_the_defaults():
    project, found = parse(read_params(ROOT / "params.yaml"))
    assert not found
    assert project.configured.config == parse({})[0].configured.config
    assert [len(study.arms) for study in project.studies.values()] == [5, 5]


def test_a_choice_may_be_typed_in_any_case():
    typed = {"network.activation": "ReLU", "pretrain.method": "Value", "compute.device": "CPU"}
    typed |= {"ppo.ratio_clip": "Joint", "schedule.value_clip_shape": "Geometric"}
    typed |= {"compute.workers": "Auto", "compute.backend": "AUTO"}
    typed |= {"ablation.metric": "Evaluation_Return", "ablation.tiebreak": "Return_AUC"}
    assert parse(nest(typed)) == parse({})


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("1.0e-5", "1e-5").replace("3.0e-4", "3e-04"),
        lambda text: text.replace("61440", "6.144e4").replace("100000", "100_000"),
        lambda text: "# réglages, naïve – 学习率\n" + text,
        lambda text: text.replace("gamma: 0.99", "gamma: '0.99'"),
        lambda text: text.replace("constant: {}", "constant:").replace("kwargs: {}", "kwargs:"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(saved, tmp_path):
    path = tmp_path / "params.yaml"
    path.write_bytes(saved(SHIPPED.read_text()).encode())
    assert parse(read_params(path)) == parse(read_params(SHIPPED))


def test_kwargs_are_yaml_1_2(tmp_path):
    (tmp_path / "p.yaml").write_text("env: {kwargs: {a: 1e-05, b: no, c: 010}}")
    assert read_params(tmp_path / "p.yaml")["env"]["kwargs"] == {"a": 1e-5, "b": "no", "c": 10}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seeds: 1\nseeds: 2", "line 2.*duplicate"),
        (b"ppo:\n\tgamma: 1", "line 2"),
        (b"# caf\xe9", "UTF-8"),
        ("# a\xa0b\nseeds:\xa0 2\nppo: {}".encode(), "Line 2 has U.00A0, which only looks like"),
        (b"", "mapping"),
        (b"day: 2024-13-45", "month"),
        (b"#" * 2_000_000, "limit"),
        (LAUGHS.encode(), "aliases take it past the limit"),
        (b"a: &a [*a]", "inside its own anchor"),
        (b"a: " + b"[" * 500 + b"]" * 500, "nested deeper than the limit"),
    ],
    ids=range(10),
)
def test_an_unreadable_file_names_the_cause(content, message, tmp_path):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_params(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ppo.gamma", 1.5, "ppo.gamma = 1.5: must be a number from 0 to 1"),
        ("ppo.gamma", float("nan"), "ppo.gamma = nan: must be a number"),
        ("ppo.policy_lr", float("inf"), "ppo.policy_lr = inf: must be a number of at least 0"),
        ("ppo.epochs", True, "ppo.epochs = True: must be a whole number"),
        ("ppo.epochs", 2.5, "ppo.epochs = 2.5: must be a whole number"),
        ("ppo.value_clip", "off", "above 0, or null"),
        ("ppo.gama", 1, "did you mean gamma?"),
        ("ppo.\xa0gamma", 1, r"'ppo.\xa0gamma' = 1: unknown key"),
        ("ppo.value_clip_final", 1, "did you mean schedule.value_clip_final?"),
        ("network.activation", "gelu", "'relu', 'tanh' or 'elu'"),
        ("network.hidden", [64, 0], "network.hidden.1 = 0"),
        ("seeds", [1, 2, 1], "duplicate seeds"),
        ("env.kwargs", {"table": {0: 1.0}}, "env.kwargs.table has the key 0"),
        ("env.kwargs", {"limits": [float("inf")]}, "env.kwargs.limits = inf: must be finite"),
        ("seeds", 1e12, "from 1 to 10,000"),
        ("compute.workers", 0, "or auto"),
        ("env.curriculum.length", {"start": 1}, "env.curriculum.length.final is missing"),
        ("env.curriculum.length", {"start": "a", "final": 1}, "length.start = 'a'"),
        ("pretrain.method", "iql", "needs a folder in pretrain.dataset"),
        ("ablation.studies.s.arms.a.ppo.gamma", 2, "ablation.studies.s.arms.a.ppo.gamma = 2"),
        ("ablation.studies.s.arms.a.seeds", 2, "the same for all arms"),
        ("ablation.studies.s.arms.a.schedule.value_clip_final", 0, "studies.s.arms.a: schedule"),
        ("ablation.studies.s.arms", {"../x": {}}, "not a safe name"),
        ("ablation.studies.s.arms", {"=cmd()": {}}, "not a safe name"),
        ("ablation.studies.s.arms", {"a": {}, "A": {}}, "differ only in case"),
        ("ablation.studies.s.arms", {"configured": {}}, "belongs to your own settings"),
        ("ppo.batch_size", 64, "did you mean ppo.minibatch_size?"),
        ("batch_size", 64, "did you mean ppo.minibatch_size?"),
        ("n_envs", 4, "did you mean env.num_envs?"),
        ("env.n_envs", 4, "did you mean env.num_envs?"),
        ("ablation.studies.s.arms", {}, "needs at least a baseline"),
        ("ablation.studies", {"a;b": {"arms": {"c": {}}}}, "not a safe name"),
        ("ablation.studies.s", {"search": {"ranges": {"lr": [1, 2]}}}, "a search cannot tune that"),
        ("ablation.studies.s", {"search": {"ranges": {"policy_lr": [0, 1]}}}, "start the range"),
        ("ablation.studies.s", {"search": {"ranges": {"gamma": [1, 0.5]}}}, "low below high"),
        ("ablation.studies.s", {"arms": {"a": {}}, "max_seeds": 5}, "below the 10 seeds"),
        ("ablation.studies.s", {"arms": {"a": {}}, "margin": 0}, "above 0"),
        ("ablation.studies.s", {"arms": {"a": {}}, "tasks": {"t": {"preset": "x"}}}, "no preset"),
        ("network", {"shared": True, "value_hidden": [3]}, "needs a critic of its own"),
        ("pretrain.method", "checkpoint", "needs a file or folder"),
        ("tracking.url", "http://me:secret@127.0.0.1", "http://***@127.0.0.1"),
    ],
)
def test_a_mistake_is_named_once(key, value, message):
    (found,) = problems({key: value})
    assert message in found


def test_all_mistakes_come_at_once():
    mistakes = {
        "ppo.gamma": 2,
        "netwrk": {},
        "schedule.value_clip_final": 0,
        "ablation.studies.s.arms.a.x": 1,
    }
    assert len(problems(mistakes)) == 4


@pytest.mark.parametrize("nothing", [None, {}])
def test_an_arm_can_empty_a_mapping(nothing):
    arms = {"a": {"env": {"kwargs": nothing}}, "b": {"env": nothing}}
    project, _ = parse(nest({"env.kwargs": {"g": 1}, "ablation.studies.s.arms": arms}))
    assert [arm.config.env.kwargs for arm in project.studies["s"].arms] == [{}, {"g": 1}]


def test_an_arm_drops_the_schedule_then_takes_base_then_its_own():
    study = {"base": {"ppo": {"gamma": 0.5, "epochs": 2}}, "arms": {"a": {"ppo": {"epochs": 3}}}}
    settings = {"ppo.gae_lambda": 0.1, "schedule.value_clip_final": 1, "ablation.studies.s": study}
    run = parse(nest(settings))[0].studies["s"].arms[0].config
    assert (run.ppo.gae_lambda, run.ppo.gamma, run.ppo.epochs) == (0.1, 0.5, 3)
    assert run.schedule.value_clip_final is None


def test_an_arm_can_be_stated_relative_to_each_tasks_settings():
    arm = {"ppo": {"policy_lr": {"times": 2}}, "schedule": {"policy_lr_final": {"times": 0.1}}}
    tasks = {"swing": {"preset": "pendulum", "ppo": {"gamma": 0.5}}, "plain": {}}
    project, found = parse(nest({"ablation.studies.s": {"arms": {"a": arm}, "tasks": tasks}}))
    swing, plain = (each.config for each in project.studies["s"].arms)
    assert (found, swing.env.id, swing.ppo.gamma) == ([], "Pendulum-v1", 0.5)
    assert swing.describe_schedules() == "policy_lr 0.002→0.0002"
    assert plain.describe_schedules() == "policy_lr 0.0006→6e-05"
    arm = {"ppo": {"value_coef": 1}, "schedule": {"value_coef_final": {"times": 0.1}}}
    (typed_whole,) = parse(nest({"ablation.studies.s.arms.a": arm}))[0].studies["s"].arms
    assert typed_whole.config.schedule.value_coef_final == 0.1


def test_a_relative_end_follows_the_start_that_a_later_layer_sets():
    study = {
        "base": {"schedule": {"policy_lr_final": {"times": 0.1}}},
        "tasks": {
            "slow": {"ppo": {"policy_lr": 1e-5}},
            "own": {"schedule": {"policy_lr_final": 0}},
        },
        "arms": {"a": {}, "fast": {"ppo": {"policy_lr": 0.01}}},
    }
    project, found = parse(nest({"ablation.studies.s": study}))
    ends = [arm.config.schedule.policy_lr_final for arm in project.studies["s"].arms]
    assert (ends, found) == ([1e-6, 1e-3, 0, 0], [])


@pytest.mark.parametrize(
    ("key", "times", "expected"),
    [
        ("env.num_envs", 0.5, 4),
        ("pretrain.episodes", 0.01, 2),
        ("schedule.policy_lr_warmup", 2, 0.2),
        ("schedule.policy_lr_ceiling", 2, 6e-4),
        ("ppo.total_steps", float("inf"), "needs a number"),
        ("ppo.total_steps", 1e308, "must be a whole number"),
        ("ppo.target_kl", 2, "finds null"),
    ],
)
def test_any_number_can_be_relative(key, times, expected):
    study = {"base.schedule.policy_lr_warmup": 0.1, f"arms.a.{key}.times": times}
    project, found = parse(nest({"ablation.studies.s": nest(study)}))
    if isinstance(expected, str):
        assert expected in found[0]
    else:
        assert (project.studies["s"].arms[0].config.dotted()[key], found) == (expected, [])


def test_a_bad_range_is_one_problem():
    found = parse(nest({"ablation.studies.s.search.ranges.policy_lr": ["a", 1]}))[1]
    assert len(found) == 1
    own_trainer = {"trainer.function": "a:b", "ablation.studies.s.search.budget": 8}
    assert "is empty" in parse(nest(own_trainer))[1][0]


@pytest.mark.parametrize(
    "password", ["open sesame42", "a@b", "a/b#c?d", "p%40ss", "x:y@z/", "two\nlines"]
)
@pytest.mark.parametrize(
    "uri", ["postgresql://me:{}@db/x", "https://host/?password={}", "me:{}@host", "HTTP:/me:{}@h"]
)
def test_a_password_is_blanked_however_the_uri_is_typed(uri, password):
    shown = without_credentials(uri.format(password))
    assert shown in (without_credentials(uri.format("x")), shown.partition("***")[0] + "***")
    assert "***" in shown
    assert "me:" not in shown

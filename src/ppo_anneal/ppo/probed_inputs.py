"""Try the user's environments, encoders and rule once per job, and note what they read."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ppo_anneal.config.ppo import Env, Named, PPOConfig
from ppo_anneal.envs.interface import Interface
from ppo_anneal.envs.make_env import MAIN, Environment, Source, Traits, find_spec, main_objects
from ppo_anneal.envs.probe import (
    PROBE_STEPS,
    behaviour_digest,
    naming_failures,
    play_randomly,
    probe_environment,
)
from ppo_anneal.envs.tasks import compiled_twin
from ppo_anneal.errors import InputError, ProbeFailed, RunError
from ppo_anneal.ppo.auto import Scales, measure_scales
from ppo_anneal.ppo.costs import EncoderCost
from ppo_anneal.ppo.phases import reference
from ppo_anneal.runner.caller_globals import user_modules
from ppo_anneal.runner.digests import digest
from ppo_anneal.runner.inputs import PROBE, Inputs, Prober, sent_digest
from ppo_anneal.runner.reads import RECORDER
from ppo_anneal.runner.workers.context import Context
from ppo_anneal.trainers.function_task import import_function, probe_function

REWARD_PROBE_STEPS, REWARD_PROBE_SECONDS = 1000, 5.0
# The trainer applies these settings of `env` itself, so they make no difference to a probe.
APPLIED_BY_TRAINER = {"normalize_observations", "normalize_rewards", "scale_actions"}
SLOW_START_ADVICE = "If it waits for another instance to close, set env.max_instances"
Value = TypeVar("Value")


class ProbedInputs:
    def __init__(self, prober: Prober, factories: Mapping[str, Source]) -> None:
        """`factories` holds environments that Gymnasium's registry does not know, by id."""
        self._prober, self._factories = prober, factories
        self._known: dict[str, Any] = {}

    def once(self, compute: Callable[[], Value], *key: Any) -> Value:
        """Compute a value once for each key, and remember a refusal too."""
        name = repr(key)
        if name not in self._known:
            try:
                self._known[name] = compute()
            except InputError as error:
                self._known[name] = error
        if isinstance(self._known[name], InputError):
            raise self._known[name]
        return self._known[name]

    def environment(self, env: Env) -> tuple[Environment, Inputs]:
        subject = env.model_dump_json(exclude=APPLIED_BY_TRAINER)
        source, traits, inputs = self.once(lambda: self._probe(env), "environment", subject)
        return Environment(env, source, traits), replace(inputs, subject=subject)

    def _probe(self, env: Env) -> tuple[Source, Traits, Inputs]:
        module = env.id.rpartition(":")[0]
        with naming_failures(env):
            source = self._factories.get(env.id)
            # A module is left to the worker, since this process may hold an older import of it.
            if source is None and (not module or env.id.startswith(MAIN)):
                source, module = find_spec(env.id), ""
            context = Context(
                env.id,
                env.files,
                env.timeout,
                main_objects(env),
                timeout_setting="env.timeout",
                slow_start_advice=SLOW_START_ADVICE,
            )
        if source and compiled_twin(env, source):  # none of the user's code runs
            traits = probe_environment(env, source)
            inputs = Inputs("", self._prober.listed(context), Context(env.id))
        else:
            with self._blaming(env):
                (source, traits), inputs = self._prober.run(context, _find_and_probe, env, source)
        with naming_failures(env):
            inputs = inputs.with_sent_code("the environment", (source, context.main_objects))
        inputs = inputs.with_digests({PROBE: digest(traits.description, traits.behaviour)})
        context = inputs.context
        if module:
            context = replace(context, imports=(module, *context.imports))
        if traits.behaviour:
            context = replace(
                context, recheck=SameBehaviour(traits.behaviour, Environment(env, source, traits))
            )
        return source, traits, replace(inputs, context=context, deterministic=traits.deterministic)

    def scales(self, env: Env) -> Scales:
        environment, inputs = self.environment(env)

        def measure() -> Scales:
            if compiled_twin(env, environment.source):
                return measure_scales(environment)
            return self._call(env, measure_scales)

        return self.once(measure, "scales", inputs.subject)

    def check_compiled(self, env: Env) -> None:
        """Compile the user's `CompiledEnv`, and refuse it unless it then steps as in Python."""
        self.once(
            lambda: self._call(env, _check_compiled), "compiled", self.environment(env)[1].subject
        )

    def _call(self, env: Env, function: Callable[[Environment], Value]) -> Value:
        environment, inputs = self.environment(env)
        with self._blaming(env):
            context = replace(inputs.context, recheck=None)
            return self._prober.workers.call(context, function, environment)

    def encoder(self, config: PPOConfig) -> tuple[EncoderCost, Inputs]:
        named = config.network.encoder
        assert named
        description = self.environment(config.env)[0].traits.description

        def probe() -> tuple[EncoderCost, Inputs]:
            kind, context = encoder_class(config), Context(named.name, config.env.files)
            with self._blaming(config.env):
                cost, inputs = self._prober.run(context, _try_encoder, kind, named, description)
            return cost, replace(inputs.with_sent_code("the encoder", kind), subject=repr(named))

        return self.once(probe, "encoder", named, description)

    def reference(self, config: PPOConfig) -> Inputs:
        """Try the user's own rule, and return what it reads.

        Its code shapes only the evaluation. Its data counts for training too, since the
        environment may come to read the same.
        """
        environment, its_inputs = self.environment(config.env)

        def probe() -> Inputs:
            rule = reference_rule(config)
            context = Context(str(config.evaluate.reference), config.env.files)
            arguments = (rule, reference.KEY, list(user_modules()))
            with self._blaming(config.env):
                inputs = self._prober.run(context, probe_function, *arguments)[1]
            context = replace(its_inputs.together_with(inputs).context, recheck=None)
            self._prober.workers.call(context, reference.try_rule, rule, environment)
            code, data = {"the rule": sent_digest("the rule", rule)}, {}
            for name, value in inputs.digests.items():
                if name.endswith(".py") or name == "package:numpy":  # whose version all keys have
                    code[name] = value
                else:
                    data[name] = value
            return replace(inputs, subject="", digests=data, evaluation_digests=code)

        return self.once(probe, "reference", config.evaluate.reference, its_inputs.subject)

    def rewards_differ(self, env: Env, baseline: Env) -> bool:
        """Say whether the same seed and actions earn other rewards in the baseline's wrappers."""
        if env.wrappers == baseline.wrappers or env.id != baseline.id:
            return False
        rewrapped = env.model_copy(update={"wrappers": baseline.wrappers, "train_wrappers": ()})
        ours, inputs = self.environment(env)
        try:
            theirs = self.environment(rewrapped)[0]
        except InputError:  # those wrappers need the baseline's own kwargs
            theirs = self.environment(baseline)[0]
        context = replace(inputs.context, main_objects=main_objects(env) | main_objects(baseline))
        call = self._prober.workers.call_afresh
        return self.once(
            lambda: call(context, False, _rewards_differ, ours, theirs), "rewards", env, rewrapped
        )

    @contextmanager
    def _blaming(self, env: Env) -> Iterator[None]:
        """Report a worker's crash or hang as a fault of the environment, found before any work."""
        try:
            yield
        except InputError:
            raise
        except RunError as error:
            self._prober.workers.close()
            raise ProbeFailed(f"env.id = {env.id!r}: {error}") from error


@dataclass(frozen=True)
class SameBehaviour:
    """A check, for another machine, that the environment steps there as it did here."""

    behaviour: str
    environment: Environment = field(repr=False)

    def __call__(self) -> None:
        with naming_failures(self.environment.config):
            found = behaviour_digest(play_randomly(self.environment, PROBE_STEPS))
        if found != self.behaviour:
            raise InputError(
                f"{self.environment.config.id} takes other steps on a Dask worker than here, from"
                " the same seed and actions. Give the workers the same data, environment variables"
                " and kind of CPU"
            )


def _find_and_probe(env: Env, source: Source | None) -> tuple[Source, Traits]:
    with naming_failures(env):
        source = source or find_spec(env.id)
    arguments = [
        env.kwargs,
        *(getattr(source, name, None) for name in ("kwargs", "args", "keywords")),
    ]
    arguments += [wrapper.kwargs for wrapper in (*env.wrappers, *env.train_wrappers)]
    with RECORDER.naming(arguments, folders_too=True):
        return source, probe_environment(env, source)


def _check_compiled(environment: Environment) -> None:
    with RECORDER.importing_our_own():
        from ppo_anneal.ppo.compiled_envs.check import check_compiled

    check_compiled(environment)


def encoder_class(config: PPOConfig) -> Any:
    """Import the user's encoder class. Return None for no encoder, or the built-in one."""
    named = config.network.encoder
    if named is None or named.name == "cnn":
        return None
    try:
        return pkgutil.resolve_name(named.name)
    except Exception as error:
        raise InputError(
            f"network.encoder = {named.name!r} is neither cnn nor a module:Class that can be"
            f" imported ({type(error).__name__}: {error})"
        ) from None


def reference_rule(config: PPOConfig) -> reference.Function | None:
    """Return the rule itself if a script or notebook defines it, and else its name to import."""
    name = config.evaluate.reference
    if name and name.startswith(MAIN):
        return import_function(name, reference.KEY)
    return name


def _rewards_differ(*both: Environment) -> bool:
    """Compare the rewards of one random play in both, for as long as episodes end together."""
    with naming_failures(both[0].config):
        first = play_randomly(both[0], REWARD_PROBE_STEPS, REWARD_PROBE_SECONDS, training=False)
        second = play_randomly(both[1], len(first.done), training=False)
    if not all(each.traits.deterministic for each in both):  # then only the sizes can be compared
        sizes = [np.sqrt(np.square(trace.rewards).mean()) for trace in (first, second)]
        return bool(max(sizes) > 1.5 * min(sizes))
    steps = np.append(first.done != second.done, True).argmax() + 1
    same = np.allclose(first.rewards[:steps], second.rewards[:steps], rtol=1e-3, atol=1e-9)
    return not (same and np.array_equal(first.scored[:steps], second.scored[:steps]))


def _try_encoder(kind: Any, named: Named, description: dict[str, Any]) -> EncoderCost:
    from ppo_anneal.ppo.torch.encoders import CNN, measure_encoder

    try:
        with RECORDER.naming(named.kwargs, folders_too=True):
            return EncoderCost(*measure_encoder(kind or CNN, named.kwargs, Interface(description)))
    except Exception as error:
        reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"network.encoder = {named.name!r} cannot be used: {reason}") from None

"""What our callback sets in Stable-Baselines3, and the code that repeats a study's pick there."""

from ppo_anneal.config.run_config import RunConfig
from ppo_anneal.config.schedules import Schedulable, form_defaults

MARK = "sb3/"  # The callback's curves start with this, which shows that a study uses it.
SETTINGS = {
    "learning_rate": Schedulable(),
    "ent_coef": Schedulable(lowest=float("-inf")),
    "vf_coef": Schedulable(),
    "clip_range": Schedulable(),
    "clip_range_vf": Schedulable(),
    "gamma": Schedulable(highest=1),
    "gae_lambda": Schedulable(highest=1),
}


def callback_code(config: RunConfig) -> str:
    """Return Python code that gives these settings to a model, outside any study."""
    plain, values = config.plain(), {}
    for name, setting in config.schedulable().items():
        if name not in SETTINGS:
            continue
        values[name] = plain["hyperparams"][name]
        for form, default in form_defaults(setting).items():
            if plain["schedule"][f"{name}_{form}"] != default:
                values[f"{name}_{form}"] = plain["schedule"][f"{name}_{form}"]
    lines = ["from ppo_anneal.sb3 import ScheduleCallback", ""]
    others = {name: value for name, value in plain["hyperparams"].items() if name not in values}
    if others:
        lines.append(f"hyperparams = {others!r}  # for the rest of your code")
    for name, schedule in config.scheduled().items():
        if name not in SETTINGS:
            lines.append(f"# Your own code schedules {name!r}: {schedule.describe()}")
    lines.append(f"callback = ScheduleCallback({values!r})")
    lines.append("model.learn(total_timesteps, callback=callback)")
    return "\n".join(lines)

"""An ordinary Hydra script that trains Stable-Baselines3's PPO. It knows nothing of ppo-anneal."""

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg: DictConfig) -> None:
    folder, agent = HydraConfig.get().runtime.output_dir, cfg.agent
    envs = make_vec_env(cfg.env, n_envs=4, seed=cfg.seed, monitor_dir=folder)
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda left: agent.lr_end + (agent.lr - agent.lr_end) * max(left, 0),
        n_steps=128,
        target_kl=agent.target_kl,
        normalize_advantage=agent.normalize_advantage,
        policy_kwargs={"net_arch": list(agent.hidden)},
        seed=cfg.seed,
        device="cpu",
    )
    model.learn(cfg.total_steps)
    model.save(f"{folder}/model.zip")


if __name__ == "__main__":
    main()

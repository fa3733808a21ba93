from ppo_anneal.runner.protocol import Listener as Listener

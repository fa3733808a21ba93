"""Write logs as other trainers do."""

from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

STEPS = np.arange(1, 101) * 100


def events(folder, steps, returns, tag="charts/episodic_return", began=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with Path(folder, f"events.out.tfevents.{began}.host").open("wb") as file:
        writer = RecordWriter(file)
        for step, value in zip(steps, returns, strict=True):
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
            event = Event(wall_time=began + step / 1e6, step=step, summary=summary)
            writer.write(event.SerializeToString())


def monitors(folder, steps, returns):
    """Two copies of the environment take turns."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for copy in (0, 1):
        rows = [f"{value},100,{step}" for step, value in zip(steps, returns, strict=True)]
        lines = ['#{"t_start": 0, "env_id": "A-v0"}', "r,l,t", *rows[copy::2], ""]
        Path(folder, f"{copy}.monitor.csv").write_text("\n".join(lines))


def progress(folder, steps, returns):
    Path(folder).mkdir(parents=True, exist_ok=True)
    columns = {"rollout/ep_rew_mean": returns, "time/total_timesteps": steps}
    pd.DataFrame(columns).to_csv(Path(folder, "progress.csv"), index=False)

"""Time and memory of `ppo-anneal judge` on long TensorBoard logs: python benchmarks/judge_logs.py

Every run is a link to one file of a million points.
"""

import sys
import tempfile
from pathlib import Path

from measuring import command
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

POINTS, NAME = 1_000_000, "events.out.tfevents.0.host"

with tempfile.TemporaryDirectory() as folder:
    with Path(folder, NAME).open("wb") as file:
        writer = RecordWriter(file)
        for step in range(1, POINTS + 1):
            value = Summary.Value(tag="charts/episodic_return", simple_value=step % 500)
            writer.write(Event(step=step, summary=Summary(value=[value])).SerializeToString())
    for runs in map(int, sys.argv[1:] or (10, 100)):
        for run in range(runs):
            link = Path(folder, str(runs), f"{'ab'[run % 2]}{run}", NAME)
            link.parent.mkdir(parents=True)
            link.hardlink_to(Path(folder, NAME))
        seconds, memory = command(folder, f"ppo-anneal judge a={runs}/a* b={runs}/b* --out {runs}")
        print(f"{runs} runs: {seconds:.0f} s, {memory:.2f} GB", flush=True)

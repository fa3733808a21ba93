"""Time and memory of `ppo-anneal judge` on long logs: python benchmarks/judge_logs.py [SECTION ...]

Every run is a link to one file of a million points.
"""

import tempfile
from pathlib import Path

from measuring import command, run_sections
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

POINTS = 1_000_000


def write_events(path):
    with path.open("wb") as file:
        writer = RecordWriter(file)
        for step in range(1, POINTS + 1):
            value = Summary.Value(tag="charts/episodic_return", simple_value=step % 500)
            writer.write(Event(step=step, summary=Summary(value=[value])).SerializeToString())


def write_table(path):
    rows = (f"{step},{step % 500}\n" for step in range(1, POINTS + 1))
    path.write_text("time/total_timesteps,rollout/ep_rew_mean\n" + "".join(rows))


def measure(name, write, counts):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, name))
        for runs in counts:
            for run in range(runs):
                link = Path(folder, str(runs), f"{'ab'[run % 2]}{run}", name)
                link.parent.mkdir(parents=True)
                link.hardlink_to(Path(folder, name))
            line = f"ppo-anneal judge a={runs}/a* b={runs}/b* --out report{runs}"
            seconds, memory = command(folder, line)
            print(f"{runs} runs: {seconds:.0f} s, {memory:.2f} GB", flush=True)


def progress_csv():
    measure("progress.csv", write_table, (10, 100))


def tensorboard():
    measure("events.out.tfevents.0.host", write_events, (2, 6))


run_sections(progress_csv, tensorboard)

"""Serve MLflow's pages for the project's store, on this machine only."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from ppo_anneal.pipeline.tracking.store import Store
from ppo_anneal.settings.errors import InputError, RunError

HOST = "127.0.0.1"
# Without these parameters, MLflow opens on a page for language models.
CHARTS = "/#/experiments/{}/runs?workflowType=machine_learning&compareRunsMode=CHART"


def serve(store: Store, home: Path, port: int, say: Callable[[str], None]) -> None:
    try:
        _, experiment, _ = store.connect(home)
    except Exception as error:
        raise RunError(store.redact(f"cannot open MLflow at {store.uri}: {error}")) from None
    if store.is_server:
        address = store.redact(store.uri).replace("***@", "").rstrip("/")
        say(f"This project logs to a server: {address}{CHARTS.format(experiment)}")
        return
    if _listening(port):
        raise InputError(f"port {port} is in use: choose another with --port")
    # One worker and no job runner: a sixth of the memory and a quarter of the wait.
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": store.uri,
    }
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                say(f"Open http://{HOST}:{port}{CHARTS.format(experiment)}\nCtrl-C stops it.")
            server.wait()
            log.seek(0)
            raise RunError(f"MLflow's server stopped:\n{store.redact(log.read()[-2000:])}")
        except KeyboardInterrupt:
            pass
        finally:
            _stop(server.pid)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
        psutil.wait_procs(family, timeout=10)

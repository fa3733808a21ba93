"""`ppo-anneal ui` serves MLflow's pages on this machine only."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppo_anneal.config.parsing import valid_project
from ppo_anneal.errors import InputError, RunError
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import DEFAULTS, connect
from ppo_anneal.tracking.view import save_view

HOST, USUAL_PORT = "127.0.0.1", 5000
SERVER_SETTINGS = {
    "MLFLOW_MODEL_CATALOG_URI": "",  # it would download the prices of language models
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "PATH": "",  # if it found `docker` there, it would ask that daemon for containers to remove
    # With one worker and no job runner, it takes a sixth of the memory and a quarter of the wait.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_WORKERS": "1",
}


def serve_project(data: dict[str, Any], home: Path, port: int | None) -> None:
    """Serve the pages on `port`, or else on the usual port, or if that is in use on any."""
    address = Address.of(valid_project(data).params.tracking, home)
    with connect(address) as connection:
        page = save_view(connection)
    if address.is_server:
        server_url = address.shown.replace("***@", "").rstrip("/")
        print(f"This project logs to a server: {server_url}/{page}")
        return
    free = _free_port(port or USUAL_PORT) or (None if port else _free_port(0))
    if not free:
        raise InputError(f"port {port} is in use: choose another with --port, or leave that out")
    defaults = {name: str(value) for name, value in DEFAULTS.items()}
    variables = defaults | os.environ | SERVER_SETTINGS | {"MLFLOW_BACKEND_STORE_URI": address.uri}
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(free)]
    with tempfile.TemporaryFile("w+") as log, suppress(KeyboardInterrupt):
        server = subprocess.Popen(command, cwd=address.home, env=variables, stdout=log, stderr=log)
        try:
            while server.poll() is None and not _listening(free):
                time.sleep(0.2)
            if server.poll() is None:
                print(f"Open http://{HOST}:{free}/{page}\nCtrl-C stops it.", flush=True)
            server.wait()
        finally:
            server.terminate()  # it passes that on to its worker
            server.wait()
        log.seek(0)
        said = log.read()[-2000:] if address.shown == address.uri else "(it may show a password)"
        raise RunError(f"MLflow's server stopped. Its log:\n{said}")


def _free_port(port: int) -> int | None:
    """Return that port if it is free, or for 0 any free one. macOS has AirPlay on 5000."""
    if not port or not _listening(port):
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    return None


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

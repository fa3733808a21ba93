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

import psutil

from ppo_anneal.errors import InputError, RunError
from ppo_anneal.tracking.address import Address
from ppo_anneal.tracking.connection import Connection
from ppo_anneal.tracking.view import save_view

HOST, USUAL_PORT = "127.0.0.1", 5000


def serve(address: Address, port: int | None, say: Callable[[str], None]) -> None:
    """With no `port`, the usual one if it is free, and otherwise any."""
    try:
        page = save_view(Connection(address))
    except Exception as error:
        raise RunError(f"cannot open MLflow at {address.shown}: {address.explain(error)}") from None
    if address.is_server:
        say(
            f"This project logs to a server: {address.shown.replace('***@', '').rstrip('/')}/{page}"
        )
        return
    free = _free_port(port or USUAL_PORT) or (None if port else _free_port(0))
    if not free:
        raise InputError(f"port {port} is in use: choose another with --port, or leave that out")
    port = free
    # One worker and no job runner: a sixth of the memory and a quarter of the wait.
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": address.uri,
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
        server = subprocess.Popen(
            command, cwd=address.home, env=environment, stdout=log, stderr=log
        )
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                say(f"Open http://{HOST}:{port}/{page}\nCtrl-C stops it.")
            server.wait()
            log.seek(0)
            said = (
                log.read()[-2000:]
                if address.shown == address.uri
                else "(its log may hold a password)"
            )
            raise RunError(f"MLflow's server stopped:\n{said}")
        except KeyboardInterrupt:
            pass
        finally:
            _stop(server.pid)


def _free_port(port: int) -> int | None:
    """That port, or for 0 any. macOS has AirPlay on 5000."""
    with socket.socket() as probe, suppress(OSError):
        if not port or not _listening(port):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return probe.getsockname()[1]
    return None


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

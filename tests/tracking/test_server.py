"""Against a real `mlflow server`, which `ppo-anneal ui` starts."""

import contextlib
import json
import re
import select
import shutil
import socket
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from projects import (
    ENVIRONMENT,
    STUDY,
    background,
    curve,
    kill,
    outputs,
    runs,
    wait_for,
    write_params,
)

from ppo_anneal.tracking.tracked_run import TrackedRun

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def points(uri):
    found = {}
    for experiment in ("ppo-anneal", "ppo-anneal-seeds"):
        client, listed = runs(uri, experiment)
        for run in listed:
            assert run.info.run_name not in found
            found[run.info.run_name] = {name: curve(client, run, name) for name in run.data.metrics}
    return found


@contextlib.contextmanager
def flaky_proxy(port):
    """It answers the first batch of each run with a 503, and passes all else on."""
    refused = set()

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = 503, b"{}"
            run = json.loads(body)["run_id"] if self.path.endswith("log-batch") else None
            if run is None or run in refused or len(refused) > 1:
                url, headers = f"http://127.0.0.1:{port}{self.path}", dict(self.headers)
                request = urllib.request.Request(url, body or None, headers, method=self.command)
                try:
                    response = urllib.request.urlopen(request)
                except urllib.error.HTTPError as error:
                    response = error
                status, answer = response.status, response.read()
            refused.update([run] if status == 503 else [])
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_PUT = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    assert len(refused) == 2


def read_its_pages(home):
    """In a browser, from the description of a run to a section of its report."""
    (run,) = (run for run in runs(home, "pages")[1] if run.data.tags["arm"] == "clip")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.context.set_default_timeout(120_000)
        page.goto(f"{home}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}")
        command = page.locator("code", has_text="ppo-anneal train")
        assert command.text_content() == run.data.tags["restore"]
        assert command.bounding_box()["width"] < 1280
        link = page.get_by_role("link", name="Open the report")
        link.click(trial=True)  # nothing covers it
        page.goto(f"{home}/{link.get_attribute('href')}")  # a new tab would load MLflow again
        report = page.frame_locator("iframe")
        last = report.locator('nav a[href^="#"]').last
        section = report.locator(f'[id="{last.get_attribute("href")[1:]}"]')
        expect(section).not_to_be_in_viewport()
        last.click()
        expect(section).to_be_in_viewport(timeout=60_000)
        browser.close()


@pytest.mark.usefixtures("database")
def test_a_server_with_its_pages_failed_requests_and_then_a_crash(cli, here, monkeypatch):
    write_params(here)
    for name in ("stages/ablate.py", "notes/deep/.keep"):
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    with contextlib.ExitStack() as stack:
        airplay = stack.enter_context(socket.socket())
        with contextlib.suppress(OSError):  # then something else has taken it
            airplay.bind(("127.0.0.1", 5000))
        docker = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # a stand-in daemon
        Path("notes/docker").touch(0o755)
        server = stack.enter_context(
            background(
                here / "notes/deep",
                "ppo-anneal",
                "ui",
                DOCKER_HOST=f"tcp://127.0.0.1:{docker.getsockname()[1]}",
                PATH=f"{here / 'notes'}:{ENVIRONMENT['PATH']}",
            )
        )
        wait_for(lambda: "Open" in server.log.read_text() or server.poll() is not None)
        link = r"http://127.0.0.1:(\d+)/#/experiments/1/runs\?workflowType=machine_learning"
        port = int(re.search(link, server.log.read_text())[1])
        assert port != 5000
        assert not list(here.glob("notes/**/mlflow.db"))
        view = runs(here)[0].get_experiment("1").tags["mlflow.sharedViewState.ppo-anneal"]
        assert json.loads(view)["compareRunCharts"][0]["metricKey"] == "train/episode_return"

        assert not select.select([docker], [], [], 0)[0]

        write_params(here, studies=STUDY)
        cli("compare --out pages -S tracking.experiment=pages")
        read_its_pages(f"http://127.0.0.1:{port}")
        write_params(here)

        with flaky_proxy(port) as uri, monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", uri)
            patch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
            assert "warning" not in cli("train --out flaky -S tracking.experiment=flaky")
            client, (run,) = runs(uri, "flaky")
            assert run.data.params["ppo.gamma"] == "0.99"
            assert len(curve(client, run, "train/entropy")) == 3
            assert len(client.list_artifacts(run.info.run_id, "report")) == 4

        write = TrackedRun.write

        def die_before_training_is_marked_whole(run, tags):
            if "ppo_anneal.train" in tags:
                write(run, {})
                kill(server)
            write(run, tags)

        with monkeypatch.context() as patch:
            patch.setattr(TrackedRun, "write", die_before_training_is_marked_whole)
            output = cli(f"train --out a -S tracking.uri=\\'http://me:hunter2@127.0.0.1:{port}\\'")
    assert output.count("warning") == 1
    assert "hunter2" not in output
    assert not any(b"hunter2" in content for content in outputs(here, ["."]).values())

    assert "; 0 points" not in cli("sync a")
    assert "; 0 points" in cli("sync a")
    cli("train --out b -S tracking.uri=sqlite:///unbroken.db")
    assert outputs("a") == outputs("b")
    assert points(here) == points(f"sqlite:///{here}/unbroken.db")
    assert {run.info.status for run in runs(here)[1]} == {"FINISHED"}

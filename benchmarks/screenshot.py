"""Make docs/images/report.png, the first screen of a real report: python benchmarks/screenshot.py

It trains 15 short runs on Pendulum, and needs chromium on PATH.
"""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import ppo_anneal

PICTURE = Path(__file__).resolve().parents[1] / "docs/images/report.png"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SETTINGS = {
    "ppo": {"total_steps": 100_000, "gamma": 0.95, "policy_lr": 3e-3},
    "pretrain": {"episodes": 0},
}
ARMS = {
    "current": {},
    "lower_lr": {"ppo.policy_lr": 3e-4},
    "lr_decay": {"schedule.policy_lr_final": 0.0},
}


def photograph(html, path):
    """Save the page down to the end of its first answer."""
    with sync_playwright() as playwright:
        flags = [*QUIET, "--disable-lcd-text"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        screen = {"width": 1280, "height": 1000}
        page = browser.new_page(viewport=screen, device_scale_factor=1.5, offline=True)
        page.set_content(html)
        answer = page.locator(".answer").bounding_box()
        height = answer["y"] + answer["height"] + 10
        picture = page.screenshot(clip={"x": 0, "y": 0, **screen, "height": height})
    # A palette keeps the file small.
    Image.open(io.BytesIO(picture)).quantize(256, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


if __name__ == "__main__":
    result = ppo_anneal.compare("Pendulum-v1", ARMS, SETTINGS, max_runs=15)
    print(result.answer)
    photograph(result.html, PICTURE)

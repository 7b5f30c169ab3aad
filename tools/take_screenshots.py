"""Takes the manual's pictures of the dashboard: python tools/take_screenshots.py DEMO_WORKSPACE."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import nodewise

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import CHROMIUM_FLAGS, PATIENCE_MS, Tab  # noqa: E402
from support.server import serving  # noqa: E402


def main(folder: str) -> None:
    """Writes the pictures to docs/images."""
    workspace = nodewise.open(folder)
    worst = workspace.nodes().table().rows[0]["node"]
    pages = {
        "home": "/",
        "jobs": "/jobs?since=30d&behind=wasted_cost",
        "fleet": "/fleet",
        "node": f"/nodes/{worst}",
    }
    expect.set_options(timeout=PATIENCE_MS)
    with serving(workspace) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.add_init_script("localStorage.setItem('nodewise-tour', 'seen')")
        page.goto(server.link("/api/viewer"), timeout=PATIENCE_MS)
        expect(page.locator("body")).to_contain_text("operator")
        for name, path in pages.items():
            page.goto(server.url + path, timeout=PATIENCE_MS)
            Tab(page, server.url).settle()
            page.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1])

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from mdp_guarantees.cli.app import main

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of outside data."""
    folder = os.environ.get("MDP_GUARANTEES_DATA")
    if not folder:
        pytest.skip("MDP_GUARANTEES_DATA is not set")
    return Path(folder).resolve()


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def browser():
    """Open a local page in headless Chromium at a given width, and return the Playwright page."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program)

        def open_page(path, width=1200):
            page = chromium.new_page(viewport={"width": width, "height": 900}, offline=True)
            page.goto(Path(path).resolve().as_uri())
            return page

        yield open_page
        chromium.close()

"""Every python and sh block of the manual runs, and every link leads somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from mdp_guarantees.errors import MissingExtraError

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("e*/README.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def snippets(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in found if language in ("python", "sh")]


def name(page):
    return str(page.relative_to(ROOT))


def run_line(cli, line):
    program, *arguments = shlex.split(line, comments=True) or [":"]
    if program != "mdp-guarantees":
        subprocess.run(line, shell=True, check=True)
        return
    outcome = cli(*arguments)
    if "extra (" in outcome.err:
        raise MissingExtraError(outcome.err)
    assert outcome.code in (0, 3), f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=name)
@pytest.mark.slow
def test_snippets_run_in_order_beside_the_examples(page, cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    namespace = {"__name__": "__main__"}
    try:
        for language, code in snippets(page):
            if language == "python":
                exec(compile(code, f"<{name(page)}>", "exec"), namespace)
            else:
                for line in code.replace("\\\n", " ").splitlines():
                    run_line(cli, line)
    except MissingExtraError as error:
        pytest.skip(str(error))
    except ModuleNotFoundError as error:
        if error.name not in ("stable_baselines3", "sb3_contrib", "distributed", "dask", "torch"):
            raise
        pytest.skip(str(error))
    finally:
        plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", BLOCK.sub("", page.read_text("utf-8"))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({name(page)})" not in readme] == []

import pytest

from mdp_guarantees.cli.app import main

NAME = "<img src=x onerror=document.title=1> & $^$"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / f"{NAME}.toml").write_text('env = "tamarisk"\nhorizon = 5')
    sizes = ["--n-train", "200", "--n-calibration", "200", "--n-test", "300"]
    flags = ["--at-least", "-100", "--forest", "shared", "--out", f"{folder}/run"]
    assert main(["run", "--env", f"{folder}/{NAME}.toml", *sizes, *flags]) == 0
    return folder / "run" / "report.html"


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_reads_offline_at_any_width(browser, report, width):
    page = browser(report, width)
    assert NAME in page.inner_text("h1") and NAME in page.title()
    assert "Success rate" in page.inner_text("h1 + .verdict strong")
    headings = [heading.split()[0] for heading in page.locator("h2").all_inner_texts()]
    assert headings == ["Starts", "The", "The", "What", "Coverage", "Where", "Words", "Model"]
    assert "typically has a floor of" in page.inner_text("h2 + .verdict")
    assert NAME in page.inner_text("pre")
    assert "Policy fingerprint" in page.inner_text("dl:last-of-type")
    images = page.evaluate("[...document.images].map(i => i.naturalWidth / i.naturalHeight)")
    assert [ratio > 1 for ratio in images] == [True, *[width > 600] * 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator("tr.chosen td").last.evaluate("cell => cell.append(' and so on'.repeat(30))")
    page.locator("tr.chosen td").last.evaluate("cell => cell.className = 'long'")
    hidden = "[...document.querySelectorAll('.scroll')].map(t => t.scrollWidth - t.clientWidth)"
    assert not any(page.evaluate(hidden))

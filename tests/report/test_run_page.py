import numpy as np
import pytest
from matplotlib.figure import Figure

import mdp_guarantees as mg
from mdp_guarantees.cli.app import main
from mdp_guarantees.report.style import figure_bytes

NAME = "<img src=x onerror=document.title=1> & $^$"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / f"{NAME}.toml").write_text('env = "tamarisk"\nhorizon = 5')
    sizes = ["--n-train", "200", "--n-calibration", "200", "--n-test", "300"]
    assert main(["run", "--env", f"{folder}/{NAME}.toml", *sizes, "--out", f"{folder}/run"]) == 0
    return folder / "run" / "report.html"


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_reads_offline_at_any_width(browser, report, width):
    page = browser(report, width)
    assert NAME in page.inner_text("h1") and NAME in page.title()
    assert "coverage" in page.inner_text("h1 + .verdict strong")
    headings = [heading.split()[0] for heading in page.locator("h2").all_inner_texts()]
    assert headings == ["What", "Coverage", "Where", "Words", "Model"]
    assert "typically has a floor of" in page.inner_text("h1 + .verdict")
    assert "Policy fingerprint" in page.inner_text("dl:last-of-type")
    images = page.evaluate("[...document.images].map(i => i.naturalWidth / i.naturalHeight)")
    assert [ratio > 1 for ratio in images] == [width > 600] * 2
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_fan_marks_the_first_exit_and_names_the_start():
    train, test = mg.collect("tamarisk", 1200, horizon=8).split(300)
    model, actual = mg.fit(train, forest="shared"), test.rewards.cumsum(axis=1)
    inside = model.predict(test).contains(actual)
    for index in (inside.all(axis=1).argmin(), inside.all(axis=1).argmax()):
        ax = mg.plot_fan(model, test[index], ax=Figure().subplots())
        lines = {line.get_label(): line.get_xydata() for line in ax.lines}
        assert np.array_equal(lines["Actual"][:, 1], actual[index])
        exits = [[step + 1, actual[index, step]] for step in np.flatnonzero(~inside[index])[:1]]
        assert np.array_equal(lines.get("First exit from 90%", []), exits)
        assert ax.get_title() == f"Start {test[index].label}"
        assert [area.get_label() for area in ax.collections] == [
            f"{level}% band" for level in (50, 80, 90, 99)
        ]


def test_a_users_name_in_a_plot_stays_text():
    def behavior(episode):
        return episode.rewards

    behavior.__name__ = "cost $^$"
    model = mg.fit(mg.collect("tamarisk", 60, horizon=1), behavior=behavior)
    ax = mg.plot_fan(model, "EEENENI", ax=Figure().subplots())
    assert b"$^$" in figure_bytes(ax.figure, "svg").replace(b"\\", b"")

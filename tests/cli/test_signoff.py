import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import mdp_guarantees as mg

POLICIES = """
def new(observation): return int(observation[2] + 0.5 * observation[3] > 0)
def old(observation): return int(observation[2] > 0)
"""


def sheet(name, successes, n):
    flags = np.random.default_rng(0).permutation(n) < successes
    rows = (f"{number},{'yes' if flag else 'no'}\n" for number, flag in enumerate(flags))
    Path(name).write_text("trial,success\n" + "".join(rows))
    return name


@pytest.mark.parametrize(("successes", "code"), [(40, 0), (20, 3), (37, 4)])
def test_the_exit_code_is_the_verdict(cli, successes, code):
    path = sheet("a&b<c>.csv", successes, 40)
    outcome = cli("check", path, "--junit", "out/junit.xml")
    assert (outcome.code, outcome.out.strip()) == (code, str(mg.check(path)))
    case = ElementTree.parse("out/junit.xml").find("testsuite/testcase")
    assert (case.get("name"), case.find("failure") is None) == (path, code == 0)
    printed = json.loads(cli("check", "--data", path, "--json").out)
    assert printed == mg.check(path).to_dict() | {"warnings": []}


def test_an_argument_names_a_file_or_an_env_as_its_flag_would(cli):
    Path("trials.csv").write_text("trial,grasped\n1,no\n2,no\n3,\n")
    assert cli("check", "trials.csv", "--column", "success=grasped", "--keep", ":2").code == 3
    flags = ("--horizon", 5, "--at-least", -1000, "--max-episodes", 50)
    assert cli("check", "tamarisk", *flags) == cli("check", "--env", "tamarisk", *flags)


def test_two_files_are_compared(cli):
    new, old = sheet("new.csv", 38, 40), sheet("old.csv", 25, 50)
    assert cli("compare", new, old).code == 0
    assert cli("compare", "--data", old, "--baseline", new, "--margin", 0.05).code == 3
    assert "equal numbers" in cli("compare", new, old, "--paired").err


@pytest.mark.slow
def test_two_policies_are_played_and_every_file_is_written(cli):
    Path("pilots.py").write_text(POLICIES)
    outcome = cli(
        *("compare", "--env", "CartPole-v1", "--horizon", 60, "--at-least", 60, "--jobs", 1),
        *("--policy", "pilots.py:new", "--baseline", "pilots.py:old"),
        *("--max-episodes", 300, "--out", "verdict"),
    )
    stored = json.loads(Path("verdict/verdict.json").read_text())
    assert (outcome.code, stored["paired"], stored["n_episodes"] < 20) == (0, True, True)
    assert {path.suffix for path in Path("verdict").iterdir()} == {".json", ".xml", ".png"}


def test_a_warning_reaches_the_files(cli):
    text = Path(sheet("trials.csv", 40, 40)).read_text()
    Path("trials.csv").write_text(text + text.partition("\n")[2])
    outcome = cli("check", "trials.csv", "--junit", "junit.xml", "--out", "verdict.json")
    for place in (outcome.err, Path("junit.xml").read_text(), Path("verdict.json").read_text()):
        assert "40 of the 80 trials" in place


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "Say what to test"),
        (["check", "missing.csv"], "missing.csv"),
        (["check", "trials.csv", "--junit", "trials.csv"], "already exists"),
        (["check", "trials.csv", "--plot", "plot.docx"], "file type"),
        (["check", "trials.csv", "--policy", "random"], "one row for each trial"),
        (["check", "trials.csv", "--n-episodes", 5], "--keep"),
        (["check", "--env", "tamarisk", "--at-least", -150], "--max-episodes"),
        (["compare", "trials.csv"], "--baseline"),
        (["plan", "--success-rate", 90], "write 0.9"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, message):
    sheet("trials.csv", 40, 40)
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_plan_prints_what_python_gives(cli):
    assert cli("plan", "--n-episodes", 60).out.strip() == str(mg.plan(60))
    printed = json.loads(cli("plan", "--delta", 0.1, "--confidence", "none", "--json").out)
    assert printed["n_episodes"] == mg.plan(delta=0.1, confidence=None).n_episodes

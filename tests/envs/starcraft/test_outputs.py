"""What a user of the simulator is shown."""

import json
from pathlib import Path

import pytest

import mdp_guarantees as mg

NOTE = "built-in simulator, not in StarCraft II"


@pytest.mark.slow
def test_every_output_names_the_simulator_and_the_fan_opens_at_its_mark(cli):
    sizes = ("--n-train", 400, "--n-calibration", 300, "--n-test", 100, "--jobs", 1)
    commands = [
        ("run", "--env", "starcraft-sim", "--forest", "shared", "--out", "run", *sizes),
        ("predict", "run/model.npz", "--start", "12v8"),
        ("predict", "run/model.npz", "--start", "12v8", "--json"),
        ("collect", "--env", "starcraft-sim", "--n-episodes", 20, "--seed", 1, "--out", "more.npz"),
        ("evaluate", "run/model.npz", "--data", "more.npz"),
    ]
    outcomes = [cli(*command) for command in commands]
    for command, outcome in zip(commands, outcomes, strict=True):
        assert outcome.code == 0, outcome.err
        assert NOTE in " ".join(outcome.out.split()), command
    for name in ("report.html", "results.json"):
        assert NOTE in Path("run", name).read_text(encoding="utf-8")

    band = json.loads(outcomes[2].out)
    at_14, at_60 = (band["upper"][step - 1] - band["lower"][step - 1] for step in (14, 60))
    assert at_60 > 2 * at_14
    ax = mg.plot_fan(mg.load("run/model.npz"), "12v8")
    (mark,) = (line for line in ax.lines if line.get_label() == "Reinforcements")
    assert set(mark.get_xdata()) == {14}
    assert any(NOTE in text.get_text() for text in ax.texts)

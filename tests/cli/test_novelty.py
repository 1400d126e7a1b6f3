import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mdp_guarantees.novelty import OpenCategoryDetector

FEATURES = ["speed", "load", "height"]
COMMAND = ("novelty", "clean.csv", "mixture.csv")


@pytest.fixture
def tables(cli):
    rows = np.random.default_rng(0).normal(size=(2, 500, 3))
    rows[1, :200] += 4
    clean, mixture = (pd.DataFrame(part.round(3), columns=FEATURES) for part in rows)
    clean.to_csv("clean.csv", index=False)
    mixture.to_csv("mixture.csv", index=False)
    return clean, mixture


def result(cli, *options):
    outcome = cli(*COMMAND, "--json", *options)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_writes_the_rows_that_the_detector_flags(cli, tables):
    outcome = cli(*COMMAND, "--alien-fraction", 0.4, "--out", "out")
    detector = OpenCategoryDetector(alien_fraction=0.4, random_state=0).fit(*tables)
    flagged = pd.read_csv("out/flagged.csv")
    assert outcome.code == 0 and str(detector.result_) in outcome.out
    assert sorted(flagged.line - 2) == np.flatnonzero(detector.is_alien(tables[1])).tolist()
    assert flagged[FEATURES].to_numpy() == pytest.approx(tables[1].to_numpy()[flagged.line - 2])
    assert flagged.anomaly_score.is_monotonic_decreasing
    assert Path("out/scores.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(Path("out/results.json").read_text())["n_flagged"] == len(flagged)
    again = cli(*COMMAND, "--out", "out")
    assert again.code == 2 and "never overwritten" in again.err


def test_an_estimate_is_not_certified_and_an_overestimate_warns(cli, tables):
    assert "not certified" in cli(*COMMAND).out
    assert "Warning: The threshold raises false" in cli(*COMMAND, "--alien-fraction", 0.6).err


def test_bounds_false_alarms_instead(cli, tables):
    found = result(cli, "--false-alarm-rate", 0.02)
    assert (found["certified_false_alarm_rate"], found["certified_recall"]) == (0.02, 0)
    assert 195 <= found["n_flagged"] <= 210


def test_ids_labels_and_text_are_carried_along_and_change_nothing(cli, tables):
    expected = result(cli, "--alien-fraction", 0.4)
    clean, mixture = tables
    ids = [f"{number:04}" for number in range(500)]
    clean = clean.assign(id=ids[::-1], label=[1, 2] * 250, note="ok")
    clean.set_axis(range(500, 0, -1)).to_csv("clean.csv")
    mixture = mixture.assign(id=ids, note="=1+1", line=7).iloc[:, ::-1]
    mixture.rename(columns=str.upper).to_csv("mixture.csv", index=False, sep=";", decimal=",")
    found = result(cli, "--alien-fraction", 0.4)
    assert (found["threshold"], found["features"]) == (expected["threshold"], FEATURES)
    assert {"id", "label", "note", "LINE"} < set(found["left_out"])
    flagged = pd.read_csv(Path(found["folder"], "flagged.csv"), dtype=str)
    assert set(flagged.ID) < set(ids) and set(flagged.NOTE) == {"'=1+1"}


def test_chooses_columns_and_fits_a_forest_for_each_class(cli, tables):
    clean, mixture = tables
    labels = np.where(clean.speed > 0, "fast", "slow")
    clean.assign(kind=labels).to_csv("clean.csv", index=False)
    options = ("--scorer", "isolation-forest", "--label", "kind", "--ignore", "load")
    found = result(cli, "--alien-fraction", 0.4, *options)
    kept = ["speed", "height"]
    detector = OpenCategoryDetector("isolation-forest", alien_fraction=0.4, random_state=0)
    detector.fit(clean[kept], mixture[kept], labels=labels)
    assert found["threshold"] == pytest.approx(detector.result_.threshold)
    assert result(cli, "--alien-fraction", 0.4, "--columns", *kept)["features"] == kept


def test_nothing_flagged_still_writes_a_header(cli, tables):
    pd.DataFrame(np.zeros((3, 3)), columns=FEATURES).assign(note="a").to_csv("mixture.csv")
    found = result(cli, "--false-alarm-rate", 0.05)
    assert pd.read_csv(Path(found["folder"], "flagged.csv")).shape == (0, 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--alien-fraction", "20"), "write 0.2"),
        (("--alien-fraction", "20%"), "such as 0.2"),
        (("--alien-fraction", "spi"), "Did you mean 'spy'"),
        (("--alien-fraction", "0.2", "--false-alarm-rate", "0.1"), "both kinds"),
        (("--false-alarm-rate", "0.001"), "clean rows"),
        (("--ignore", "sped"), "Did you mean 'speed'"),
        (("--ignore", *FEATURES), "no numeric feature"),
    ],
)
def test_bad_options_leave_nothing_behind(cli, tables, options, message):
    outcome = cli(*COMMAND, "--out", "out", *options)
    assert outcome.code == 2 and message in outcome.err
    assert not Path("out").exists()


def test_bad_tables_are_named(cli, tables):
    mixture = tables[1]
    mixture.drop(columns="load").to_csv("mixture.csv", index=False)
    assert "mixture.csv has no column 'load'" in cli(*COMMAND).err
    mixture.loc[3, "load"] = np.nan
    mixture.to_csv("mixture.csv", index=False)
    assert "mixture.csv, line 5: load is empty" in cli(*COMMAND).err
    mixture.rename(index={499: "Total"}).to_csv("mixture.csv")
    assert "line 501 is a row of totals" in cli(*COMMAND).err

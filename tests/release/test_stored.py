import json

import pandas as pd
import pytest

import mdp_guarantees as mg
from tests.release.stored import STORED, flattened, plain, results

EXPECTED = {
    file.parent / name: expected
    for file in STORED.glob("*/expected.json")
    for name, expected in json.loads(file.read_text(encoding="utf-8")).items()
}


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_file_gives_its_results(path):
    expected, found = dict(flattened(EXPECTED[path])), dict(flattened(plain(results(path))))
    for name, value in expected.items():
        # The tolerance is for sums in single precision, which processors round differently.
        wanted = pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
        assert found[name] == wanted, name


def test_a_study_opens_as_it_was_returned(tmp_path):
    (tmp_path / "=river.toml").write_text('env = "tamarisk"\nhorizon = 2')
    grid = {"deltas": [0.2, 0.01], "sizes": [50], "n_test": 50, "repeats": 2, "side": "lower"}
    made = mg.study(tmp_path / "=river.toml", methods=["strict"], out=tmp_path / "study", **grid)
    opened = mg.read_study(tmp_path / "study")
    for table in ("cells", "summary", "tally"):
        pd.testing.assert_frame_equal(getattr(opened, table), getattr(made, table))
    assert (opened.notes, opened.settings) == (made.notes, plain(made.settings))
    with pytest.raises(ValueError, match="holds no finished study"):
        mg.read_study(tmp_path)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mdp_guarantees.novelty.neighbors import NeighborScorer
from mdp_guarantees.storage.archive import Format, read_archive


def test_by_hand():
    scorer = NeighborScorer([[0, 7], [10, 7], [20, 7]], n_neighbors=2)
    assert scorer.scale.tolist() == [20, 1]
    assert scorer.score([[0, 7], [40, 7]]).tolist() == [0.25, 1.25]
    assert scorer.score(np.empty((0, 2))).shape == (0,)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 6))
def test_agrees_with_brute_force_on_repeated_rows_in_any_batch(seed, n, k):
    rng = np.random.default_rng(seed)
    reference, rows = rng.integers(3, size=(n, 2)), rng.integers(4, size=(5, 2))
    scorer = NeighborScorer(reference, n_neighbors=k)
    nearest = np.sort(cdist(rows / scorer.scale, reference / scorer.scale))[:, :k]
    assert scorer.score(rows) == pytest.approx(nearest.mean(axis=1))
    assert scorer.score(rows).tolist() == [scorer.score([row])[0] for row in rows]


def test_units_do_not_matter():
    reference, rows = np.random.default_rng(0).normal(size=(2, 50, 3))
    units = np.array([1e-9, 1, 1e9])
    expected = NeighborScorer(reference).score(rows)
    assert NeighborScorer(reference * units).score(rows * units) == pytest.approx(expected)


def test_pixels_share_one_unit():
    assert NeighborScorer([[0, 0, 0], [16, 16, 1]]).scale.tolist() == [16, 16, 16]


def test_a_stored_scorer_gives_the_same_scores_and_damage_is_named(tmp_path):
    reference, rows = np.random.default_rng(0).normal(size=(2, 50, 3))
    scorer, path = NeighborScorer(reference, n_neighbors=4), tmp_path / "scorer.npz"
    kind = Format("scorer", dict)
    reader = kind.reader(lambda _, arrays: NeighborScorer.from_arrays(arrays))
    kind.write(path, {}, scorer.to_arrays())
    assert read_archive(path, reader).score(rows).tolist() == scorer.score(rows).tolist()
    kind.write(path, {}, scorer.to_arrays() | {"scale": np.zeros(3)})
    with pytest.raises(ValueError, match=r"damaged.*scale"):
        read_archive(path, reader)

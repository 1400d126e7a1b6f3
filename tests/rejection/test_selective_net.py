import math

import numpy as np
import pytest

from mdp_guarantees.rejection import SelectiveNet
from tests.rejection.samples import Spy, blobs

torch = pytest.importorskip("torch")


def test_loss_by_hand():
    from mdp_guarantees.rejection.network import selective_loss

    logits = torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log()
    selector = torch.tensor([0.8, 0.2]).logit()
    loss = selective_loss((logits, torch.zeros(2, 2), selector), torch.tensor([0, 0]), 0.75)
    risk = (0.8 * math.log(2) + 0.2 * math.log(4)) / 2 / 0.5
    assert loss.item() == pytest.approx(0.5 * (risk + 32 * 0.25**2) + 0.5 * math.log(2))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["selectivenet", "softmax-response", "mc-dropout"])
def test_it_accepts_its_share_and_prefers_easy_rows(method):
    state = torch.get_rng_state()
    model = SelectiveNet(
        accept_rate=0.7, method=method, epochs=8, calibration_size=0.5, random_state=0
    ).fit(*blobs(2000))
    X, y = blobs(2000, seed=1)
    accepted, wrong = model.accepts(X), model.predict(X) != y
    # 1,000 calibration and 2,000 test rows give a standard error of 0.018.
    assert accepted.mean() == pytest.approx(0.7, abs=0.055)
    assert wrong[accepted].mean() < 0.6 * wrong[~accepted].mean()
    alone = [model.accept_scores(X[[row]])[0] for row in range(3)]
    assert alone == pytest.approx(model.accept_scores(X[:3]), rel=1e-3)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_selector_does_not_give_up_whole_classes(seed):
    """Rejecting one of six classes from the start would leave at least a sixth of rows wrong."""
    model = SelectiveNet(epochs=20, random_state=seed).fit(*blobs(1000, 6, seed, gap=5))
    assert model.score(*blobs(1000, 6, seed=9, gap=5)) > 0.97


class Remembers(torch.nn.Linear):
    def forward(self, rows):
        if self.training:
            self.trained = {*getattr(self, "trained", ()), *rows[:, 0].tolist()}
        return super().forward(rows)


@pytest.mark.slow
def test_the_threshold_is_the_conformal_rank_among_rows_that_trained_nothing():
    X, y = blobs(76)
    X = X.astype(np.float32)
    model = SelectiveNet(Remembers(3, 8), preprocessor=Spy(), epochs=1, random_state=0).fit(X, y)
    trained = model.preprocessor_.trained_
    assert model.network_.backbone[0].trained == trained
    held = X[~np.isin(X[:, 0], list(trained))]
    assert len(held) == 19
    assert model.threshold_ == pytest.approx(np.sort(model.accept_scores(held))[-16])  # 0.8 of 20


@pytest.mark.slow
def test_a_convolutional_backbone_is_copied_and_trained():
    y = np.arange(200) % 2
    images = np.random.default_rng(0).normal(size=(200, 1, 6, 6)) + y[:, None, None, None]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        backbone = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.ReLU())
    before = backbone[0].weight.clone()
    model = SelectiveNet(backbone, epochs=15, batch_size=32, random_state=0).fit(
        torch.tensor(images), y
    )
    assert model.score(images, y) > 0.9
    assert torch.equal(before, backbone[0].weight)
    assert not torch.equal(before, model.network_.backbone[0][0].weight)


@pytest.mark.slow
def test_a_run_repeats_on_the_best_device_at_hand():
    X, y = blobs(400)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    first, second = (
        SelectiveNet(epochs=3, device=device, random_state=0).fit(X, y).accept_scores(X)
        for _ in range(2)
    )
    assert first == pytest.approx(second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device='gpu' cannot be used"),
        ({"accept_rate": 0.99}, "at least 99 calibration rows; got 25.*accept_rate=0.961"),
        ({"backbone": torch.nn.Linear(5, 4)}, r"rows of shape \(3,\)"),
        ({"backbone": "resnet"}, "torch.nn.Module"),
        ({"backbone": torch.nn.Linear(3, 4), "method": "mc-dropout"}, "Dropout layer"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        SelectiveNet(**options).fit(*blobs(100))

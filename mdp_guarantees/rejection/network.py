"""SelectiveNet's torch side: three heads on a backbone, the loss, training and scoring."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ALPHA = 0.5
PENALTY = 32.0
WIDTH = 128
DAMPING = 100
DROPOUT_PASSES = 50
DROPOUTS = {
    nn.Dropout: functional.dropout,
    nn.Dropout1d: functional.dropout1d,
    nn.Dropout2d: functional.dropout2d,
    nn.Dropout3d: functional.dropout3d,
}
_Drop = Callable[[torch.Tensor, float], torch.Tensor]


class _Damped(nn.Linear):
    """The selector's last layer, slowed so that it cannot saturate before the classifier learns.

    At full speed it drops whole classes in the first steps, and the classifier never learns those.
    The authors divide by 10, which leaves some runs here in that state.
    """

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return super().forward(features / DAMPING)


class ThreeHeads(nn.Module):
    """A backbone that feeds a classifier, an auxiliary classifier and a selector."""

    def __init__(self, backbone: nn.Module | None, example: torch.Tensor, n_classes: int) -> None:
        super().__init__()
        if backbone is not None and not isinstance(backbone, nn.Module):
            raise ValueError(f"backbone={backbone!r} must be a torch.nn.Module, or None.")
        body = _small_backbone(example[0].numel()) if backbone is None else copy.deepcopy(backbone)
        self.backbone = nn.Sequential(body, nn.Flatten()).to(example.device).eval()
        try:
            with torch.no_grad():
                width = self.backbone(example).shape[1]
        except RuntimeError as error:
            raise ValueError(
                f"The backbone cannot read float32 rows of shape {tuple(example.shape[1:])} "
                f"({error}). Reshape X, or change the backbone's first layer."
            ) from error
        self.classifier = nn.Linear(width, n_classes)
        self.auxiliary = nn.Linear(width, n_classes)
        self.selector = nn.Sequential(
            nn.Linear(width, WIDTH), nn.ReLU(), nn.BatchNorm1d(WIDTH), _Damped(WIDTH, 1)
        )
        self.to(example.device)

    def forward(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the logits of the classifier, the auxiliary classifier and the selector."""
        features = self.backbone(rows)
        return self.classifier(features), self.auxiliary(features), self.selector(features)[:, 0]


def _small_backbone(inputs: int) -> nn.Module:
    layers = [nn.Flatten()]
    for width in (inputs, WIDTH):
        layers += [nn.Linear(width, WIDTH), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*layers)


def selective_loss(
    heads: tuple[torch.Tensor, ...], codes: torch.Tensor, accept_rate: float
) -> torch.Tensor:
    """Return alpha (mean(g loss) / mean(g) + 32 shortfall^2) + (1 - alpha) auxiliary loss."""
    logits, auxiliary, selector = heads
    # softmax(log g) is g / sum(g), and stays finite when every g rounds to zero.
    weights = torch.softmax(functional.logsigmoid(selector), dim=0)
    risk = (weights * functional.cross_entropy(logits, codes, reduction="none")).sum()
    shortfall = torch.relu(accept_rate - torch.sigmoid(selector).mean())
    selective = risk + PENALTY * shortfall**2
    return ALPHA * selective + (1 - ALPHA) * functional.cross_entropy(auxiliary, codes)


def find_device(name: str) -> torch.device:
    """Return the device, once a tensor has been placed on it."""
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"device={name!r} cannot be used ({cause}). Use 'cpu'.") from error


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a block, and put its global generators back afterwards."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def train(
    X: np.ndarray,
    codes: np.ndarray,
    *,
    backbone: nn.Module | None,
    n_classes: int,
    method: str,
    accept_rate: float,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    seed: int,
    device: torch.device,
) -> ThreeHeads:
    """Train with Adam on a cosine schedule. The baselines train only the classifier head."""
    rows, targets = torch.tensor(X), torch.tensor(codes, dtype=torch.long)
    # Even batches, so that batch normalisation never meets a last batch of one row.
    batches = min(math.ceil(len(rows) / batch_size), len(rows) // 2)
    with _seeded(seed, device), torch.enable_grad():
        network = ThreeHeads(backbone, rows[:2].to(device), n_classes)
        if METHODS[method].needs_dropout and not _dropouts(network):
            raise ValueError(
                f"method={method!r} needs a backbone with a torch.nn.Dropout layer. Add one."
            )
        optimizer = torch.optim.Adam(network.train().parameters(), lr=learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
        for epoch in range(epochs):
            for batch in torch.randperm(len(rows)).tensor_split(batches):
                inputs, truth = rows[batch].to(device), targets[batch].to(device)
                if METHODS[method].trains_selector:
                    loss = selective_loss(network(inputs), truth, accept_rate)
                else:
                    loss = functional.cross_entropy(
                        network.classifier(network.backbone(inputs)), truth
                    )
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            if not loss.isfinite():
                raise ValueError(
                    f"Training diverged in epoch {epoch + 1}. Lower learning_rate or scale X."
                )
            schedule.step()
    return network.eval()


def rate(
    network: ThreeHeads, X: np.ndarray, *, method: str, batch_size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best class and score."""
    device = network.classifier.weight.device
    best, scores = [], []
    for start in range(0, len(X), batch_size):
        rows = torch.tensor(X[start : start + batch_size], device=device)
        with torch.no_grad(), _seeded(seed, device):
            logits, _, selector = network(rows)
            scores.append(METHODS[method].score(network, rows, logits, selector).cpu().numpy())
        best.append(logits.argmax(dim=1).cpu().numpy())
    return np.concatenate(best), np.concatenate(scores).astype(float)


def _log_odds(logits: torch.Tensor) -> torch.Tensor:
    """Return the top class's. Unlike probabilities, they keep near-certain rows from tying."""
    top, codes = logits.max(dim=1, keepdim=True)
    return top[:, 0] - logits.scatter(1, codes, -math.inf).logsumexp(dim=1)


def _dropouts(network: ThreeHeads) -> list[tuple[nn.Module, _Drop]]:
    return [
        (layer, drop)
        for layer in network.modules()
        for kind, drop in DROPOUTS.items()
        if isinstance(layer, kind) and layer.p > 0
    ]


def _dropout_variance(
    network: ThreeHeads, rows: torch.Tensor, logits: torch.Tensor
) -> torch.Tensor:
    """Return the variance, over dropout masks, of the predicted class's probability.

    Every row meets the same masks. Its score is then a fixed function of the row, whatever its
    place in a batch, as calibrating a threshold assumes.
    """
    codes = logits.argmax(dim=1, keepdim=True)
    with ExitStack() as hooks:
        for layer, drop in _dropouts(network):

            def mask(
                layer: nn.Module, _: object, out: torch.Tensor, drop: _Drop = drop
            ) -> torch.Tensor:
                return out * drop(torch.ones_like(out[:1]), layer.p)

            hooks.enter_context(layer.register_forward_hook(mask))
        passes = [
            network.classifier(network.backbone(rows)).double().softmax(dim=1).gather(1, codes)
            for _ in range(DROPOUT_PASSES)
        ]
    return torch.cat(passes, dim=1).var(dim=1)


class _Method(NamedTuple):
    #: From the network, the rows, their class logits and the selector's.
    score: Callable[[ThreeHeads, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
    trains_selector: bool = False
    needs_dropout: bool = False


METHODS = {
    "selectivenet": _Method(lambda _, __, logits, selector: selector, trains_selector=True),
    "softmax-response": _Method(lambda _, __, logits, selector: _log_odds(logits)),
    "mc-dropout": _Method(
        lambda network, rows, logits, _: -_dropout_variance(network, rows, logits),
        needs_dropout=True,
    ),
}

"""The shape of a joint band: one shape for each behaviour, with their columns interleaved.

Each behaviour's scores are in units of its own spread, so their scales may differ freely.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mdp_guarantees.conformal.envelope import Envelope
from mdp_guarantees.conformal.shapes.shape import Shape, Spread
from mdp_guarantees.conformal.tight import SimulatorEffect
from mdp_guarantees.storage.archive import nest


@dataclass(frozen=True)
class JointShape:
    """Column t * len(parts) + j is behaviour j after step t + 1."""

    parts: tuple[Shape, ...]

    @property
    def size(self) -> tuple[int, int]:
        n_features, horizon = self.parts[0].size
        return n_features, horizon * len(self.parts)

    @property
    def varies_with_delta(self) -> bool:
        return self.parts[0].varies_with_delta

    @property
    def spreads(self) -> Mapping[float, Spread]:
        return {
            delta: Spread(
                _interleave([part.spreads[delta].width for part in self.parts]),
                _interleave([part.spreads[delta].magnitude for part in self.parts]),
                n_behaviors=len(self.parts),
            )
            for delta in self.parts[0].spreads
        }

    @property
    def simulator(self) -> tuple[SimulatorEffect, ...]:
        return tuple(effect for part in self.parts for effect in part.simulator)

    def envelopes(self, starts: np.ndarray, deltas: Sequence[float], n_jobs: int) -> list[Envelope]:
        distinct = deltas if self.varies_with_delta else deltas[:1]
        each = [part.envelopes(starts, distinct, n_jobs) for part in self.parts]
        joined = [
            Envelope(*map(_interleave, zip(*(vars(one).values() for one in same), strict=True)))
            for same in zip(*each, strict=True)
        ]
        return joined if self.varies_with_delta else joined * len(deltas)

    def to_arrays(self) -> dict[str, np.ndarray]:
        nested = (nest(str(index), part.to_arrays()) for index, part in enumerate(self.parts))
        return {name: array for arrays in nested for name, array in arrays.items()}


def _interleave(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if arrays[0].ndim == 0:  # A scale of 1 at every step.
        return arrays[0]
    return np.stack(arrays, axis=-1).reshape(*arrays[0].shape[:-1], -1)

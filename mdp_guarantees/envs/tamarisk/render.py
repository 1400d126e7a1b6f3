"""Pictures of one state (edges, slots) of the river, as text or pixels."""

import numpy as np

from mdp_guarantees.envs.tamarisk.dynamics import LETTERS

_COLORS = np.array([(200, 200, 200), (0, 158, 115), (213, 94, 0)], dtype=np.uint8)
_WIDTH, _HEIGHT = 400, 300


def as_text(state: np.ndarray) -> str:
    """Draw the outlet first, with each edge's tributaries indented under it."""

    def lines(edge: int, indent: str, branch: str) -> list[str]:
        result = [f"{indent}{branch}{edge}: {''.join(LETTERS[code] for code in state[edge])}"]
        indent += {"": "", "|-- ": "|   ", "`-- ": "    "}[branch]
        sources = [source for source in (2 * edge + 1, 2 * edge + 2) if source < len(state)]
        for source in sources:
            result += lines(source, indent, "`-- " if source == sources[-1] else "|-- ")
        return result

    return "\n".join(lines(0, "", "")) + "\n"


def as_pixels(state: np.ndarray) -> np.ndarray:
    """Draw the outlet at the bottom: empty slots grey, native green and invaded orange."""
    image = np.full((_HEIGHT, _WIDTH, 3), 255, dtype=np.uint8)
    edges, slots = state.shape
    levels = edges.bit_length()
    rows, columns = np.indices(image.shape[:2])
    pixels = columns + 1j * rows

    def head(edge: int) -> complex:
        level = (edge + 1).bit_length()
        across = (edge + 1.5) / 2 ** (level - 1) - 1 if level else 0.5
        return complex(across * _WIDTH, (0.95 - 0.9 * level / levels) * _HEIGHT)

    for edge in reversed(range(edges)):
        mouth = head((edge - 1) // 2)
        course = head(edge) - mouth
        along = ((pixels - mouth) / course).real.clip(0, 1)
        near = np.abs(pixels - mouth - along * course) < max(1.5, 20 / levels)
        image[near] = _COLORS[state[edge, np.minimum(along[near] * slots, slots - 1).astype(int)]]
    return image

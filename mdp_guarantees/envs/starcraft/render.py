"""A picture of the field from above."""

import numpy as np
from PIL import Image, ImageDraw

from mdp_guarantees.envs.starcraft.arena import SIZE
from mdp_guarantees.envs.starcraft.settings import BattleSettings
from mdp_guarantees.envs.starcraft.units import HEALTH

_SCALE = 16
_COLORS = ("#0072B2", "#D55E00")


def as_pixels(units: np.ndarray, settings: BattleSettings, step: int) -> np.ndarray:
    """Draw one battle's table as (512, 512, 3) bytes. A disc is as full as its unit's health."""
    image = Image.new("RGB", (int(SIZE) * _SCALE,) * 2, "#f4f1ea")
    pen = ImageDraw.Draw(image)
    armies = [army[army[:, HEALTH] > 0] for army in np.split(units, [settings.blue_slots])]
    for army, unit, color in zip(armies, settings.unit_types, _COLORS, strict=True):
        for x, y, health in army[:, : HEALTH + 1].tolist():
            box = [
                (_SCALE * (x + edge), _SCALE * (SIZE - y + edge))
                for edge in (-unit.radius, unit.radius)
            ]
            pen.ellipse(box, fill="white", outline=color)
            pen.pieslice(box, -90, -90 + 360 * health / unit.health, fill=color)
    engine = "Simulator" if settings.engine == "simulator" else "StarCraft II"
    caption = f"{engine}, step {step}: Blue {len(armies[0])}, Red {len(armies[1])}"
    pen.text((10, 8), caption, fill="#1a1a1a", font_size=20)
    return np.array(image)

"""The table of conformal methods. A new one takes a file here and a row."""

from mdp_guarantees.conformal.methods.bonferroni import BONFERRONI
from mdp_guarantees.conformal.methods.method import Method
from mdp_guarantees.conformal.methods.raw_qr import RAW_QR
from mdp_guarantees.conformal.methods.scaled_sd import SCALED_SD, STRICT
from mdp_guarantees.conformal.methods.signed import TIGHT

METHODS: dict[str, Method] = {
    "raw-qr": RAW_QR,
    "strict": STRICT,
    "scaled-sd": SCALED_SD,
    "bonferroni": BONFERRONI,
    "tight": TIGHT,
}

"""Let a classifier say "I don't know": thresholds, rejectors and conformal prediction sets.

Every rejector reports in one way: `predict(X)` is its best label for each row, and `accepts(X)`
is False for the rows that it rejects. The names in `__init__.pyi` load on first use, so the
functions on arrays import no scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

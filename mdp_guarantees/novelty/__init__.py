"""Open-category detection: alarm on kinds never seen, with a bound on how many are missed.

The names in `__init__.pyi` load on first use, so the thresholds import no scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Say what a fixed policy will do from a start, whether to let it, and when it stops behaving.

Importing the package registers its envs with Gymnasium. `__init__.pyi` lists the public names,
each of which loads on first use.
"""

import lazy_loader

from mdp_guarantees.envs.registration import register_envs as _register_envs

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_register_envs()

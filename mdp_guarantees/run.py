"""`python -m mdp_guarantees.run ...` is `mdp-guarantees run ...`."""

import sys

from mdp_guarantees.cli.app import main

if __name__ == "__main__":
    sys.argv.insert(1, "run")
    sys.exit(main())

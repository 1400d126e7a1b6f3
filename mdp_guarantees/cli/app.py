"""The `mdp-guarantees` program: its commands, and how errors become messages and exit codes."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from mdp_guarantees.cli.console import tell
from mdp_guarantees.version import __version__

COMMANDS = {
    "run": "Fit bands, check them on held-out episodes, and write a report.",
    "collect": "Run a policy and save its episodes.",
    "predict": "Print or plot the band from one start.",
    "evaluate": "Check a saved model on fresh episodes.",
    "study": "Measure coverage over a grid of settings, with repeats.",
    "decide": "Answer go or reject for a start.",
    "monitor": "Replay episodes against a model, with alarms and drift.",
    "reject": "Find the score threshold that keeps errors under a risk.",
    "novelty": "Flag rows of unknown kinds, with a bound on missed alarms.",
    "starcraft-check": "Set battles in the real game beside the simulator's.",
}

app = App(
    name="mdp-guarantees",
    help=(
        "Say what a fixed policy will do from a start, whether to let it, and when it stops "
        "behaving.\n\nExample: `mdp-guarantees run --env tamarisk`"
    ),
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for position, (command, summary) in enumerate(COMMANDS.items()):
    module = command.replace("-", "_")
    app.command(
        f"mdp_guarantees.cli.{module}:{module}", name=command, help=summary, sort_key=position
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 for success or go, 1 failure, 2 bad input, 3 reject or alarm."""
    # A plain `kill` then cleans up as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            return app(arguments, exit_on_error=False, print_error=False) or 0
    except KeyboardInterrupt:
        tell("Interrupted.")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("MDP_GUARANTEES_DEBUG"):
            raise
        if isinstance(error, ValueError | CycloptsError):
            tell(f"Error: {error}")
            return 2
        tell(f"Failed: {error or type(error).__name__}")
        tell("Set MDP_GUARANTEES_DEBUG=1 to see the traceback.")
        return 1
    finally:
        signal.signal(signal.SIGTERM, handler)

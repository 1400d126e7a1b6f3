"""One running copy of the game: launching it, connecting to it, and making sure that it ends."""

import copy
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pysc2.lib.remote_controller import RemoteController
from pysc2.run_configs.lib import RunConfig

_HOST = "127.0.0.1"
_WATCHDOG = Path(__file__).with_name("watchdog.py")


class GameProcess:
    """The game ends on `close`, when this object is dropped, or when this process dies.

    Attributes:
        controller: PySC2's client. No request waits for longer than the timeout.
    """

    def __init__(self, run_config: RunConfig, timeout: int) -> None:
        with ExitStack() as stack:
            config = copy.copy(run_config)
            config.tmp_dir = tempfile.mkdtemp(prefix="mdp-guarantees-sc2-")
            stack.callback(shutil.rmtree, config.tmp_dir, ignore_errors=True)
            watchdog = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-I", "-S", _WATCHDOG, str(os.getpid()), config.tmp_dir],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,  # Out of reach of a Ctrl-C or a closing terminal.
                )
            )
            stack.callback(_dismiss, watchdog)
            # Connecting comes later, so that the watchdog knows of the game while it loads.
            with _output_to_stderr():
                game = config.start(want_rgb=False, host=_HOST, port=_free_port(), connect=False)
                stack.callback(game.close)
                assert watchdog.stdin is not None
                watchdog.stdin.write(f"{game.pid}\n".encode())
            with _no_proxy():
                self.controller = RemoteController(_HOST, game.port, game, timeout_seconds=timeout)
            stack.callback(_quit, self.controller)
            self.close = weakref.finalize(self, _close, stack.pop_all(), os.getpid())


def _close(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A fork's copy of the object must leave the game alone.
        stack.close()


def _dismiss(watchdog: subprocess.Popen) -> None:
    with suppress(subprocess.TimeoutExpired):  # Its output closes when it ends.
        watchdog.communicate(b"done\n", timeout=10)


def _quit(controller: RemoteController) -> None:
    with suppress(Exception):  # A game that cannot be asked to quit is killed next.
        controller.quit()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        return int(probe.getsockname()[1])


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """PySC2 cannot redirect the game's output, which would otherwise mix with our results."""
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def _no_proxy() -> Iterator[None]:
    """The websocket client would send even a loopback connection through `http_proxy`."""
    saved = os.environ.get("no_proxy")
    others = saved or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{others},{_HOST}" if others else _HOST
    try:
        yield
    finally:
        if saved is None:
            os.environ.pop("no_proxy", None)
        else:
            os.environ["no_proxy"] = saved

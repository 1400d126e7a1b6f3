"""A script that kills the game if the process that launched it dies without doing so.

It is given the launcher's process id and the game's temporary folder, and reads the game's
process id from its input. A line that is no id ends the watch without a kill.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time

_POSIX = os.name == "posix"


def main(launcher: int, folder: str) -> None:
    """Wait for the launcher's end, then remove the game and its folder."""
    # joblib stops a worker by killing it with all its descendants, so do not be one of them.
    if _POSIX and os.fork():
        os._exit(0)
    game = None

    def listen() -> None:
        nonlocal game
        for line in sys.stdin:
            game = read_pid(line)
            if game is None:
                return

    # The input closes when the launcher dies, unless a fork of it still holds the pipe.
    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    while listener.is_alive() and not _has_gone(launcher):
        listener.join(0.2)
        if (watched := game) is not None and _has_gone(watched):
            game = None  # Its id may be given to another process.
    if game is not None:
        with contextlib.suppress(OSError):
            os.kill(game, getattr(signal, "SIGKILL", signal.SIGTERM))
        time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # The listener may still be reading.


def read_pid(line: str) -> int | None:
    """Return the game's id, if there is one. To `kill`, 0 and below mean many processes."""
    return int(line) if line.strip().isdecimal() and int(line) > 1 else None


def _has_gone(pid: int) -> bool:
    # Windows has no signal 0, and keeps the game's id reserved while the launcher lives.
    if _POSIX:
        try:
            os.kill(pid, 0)  # Only asks: no signal is sent.
        except OSError:
            return True
    return False


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])

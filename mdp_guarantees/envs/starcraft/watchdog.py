"""A script that kills the game if the process that launched it dies without doing so.

It is given the launcher's process id and the game's temporary folder, and reads the game's
process id from its input. A launcher that cleans up for itself kills this script instead.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time


def main(launcher: int, folder: str) -> None:
    """Wait for the launcher's end, then remove the game and its folder."""
    game = sys.stdin.readline()
    # The input closes when the launcher dies, unless a fork of it still holds the pipe.
    reader = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
    reader.start()
    while reader.is_alive() and (os.name != "posix" or os.getppid() == launcher):
        reader.join(0.2)
    with contextlib.suppress(OSError, ValueError):
        os.kill(int(game), getattr(signal, "SIGKILL", signal.SIGTERM))
        time.sleep(0.2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])

"""Reading a CSV log of 5 million rows, against pandas.read_csv alone; and refusing a gzip bomb.

Usage: python benchmarks/read_log.py
Times are CPU seconds, the best of two. The target is a ratio of at most 3.
"""

import gzip
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as arrow
from pyarrow import csv

from mdp_guarantees.episodes.logs.reading import read_episodes

N_EPISODES, HORIZON = 50_000, 100


def seconds(job: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(2):
        start = time.process_time()
        job(path)
        times.append(time.process_time() - start)
    return min(times)


def make_log(rng: np.random.Generator) -> pd.DataFrame:
    n_rows = N_EPISODES * HORIZON
    episode, step = np.divmod(np.arange(n_rows), HORIZON)
    numbers = ["obs_0", "obs_1", "obs_2", "obs_3", "reward"]
    return pd.DataFrame(
        {"episode": episode, "step": step}
        | {name: rng.normal(size=n_rows).round(6) for name in numbers}
        | {"terminated": np.zeros(n_rows, bool), "truncated": step == HORIZON - 1}
    )


def write(frame: pd.DataFrame, path: Path, quoting: str = "none") -> None:
    table = arrow.Table.from_pandas(frame, preserve_index=False)
    csv.write_csv(table, path, csv.WriteOptions(quoting_style=quoting))


def compare(title: str, path: Path) -> None:
    theirs, ours = seconds(pd.read_csv, path), seconds(read_episodes, path)
    print(f"{title:<22} read_csv {theirs:5.2f} s, ours {ours:5.2f} s, ratio {ours / theirs:.2f}")


def refuse(path: Path) -> None:
    try:
        read_episodes(path)
    except ValueError as error:
        assert "limit of 2 GiB" in str(error), error
    else:
        raise AssertionError("the file was read")


def main() -> None:
    rng = np.random.default_rng(0)
    log = make_log(rng)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        write(log, path)
        print(f"{len(log):,} rows, {path.stat().st_size / 1e6:.0f} MB")
        compare("rows in order", path)
        write(log.iloc[rng.permutation(len(log))], path)
        compare("rows shuffled", path)
        write(log.assign(episode="run " + log["episode"].astype(str)), path, "needed")
        compare("quoted episode names", path)

        # Many members, so that the size at the end of the file says nothing of the whole.
        path.write_bytes(gzip.compress(b"0,0,0,0\n" * 2**21) * 200)
        size = path.stat().st_size / 1e6
        print(f"{size:.1f} MB of gzip that unpacks to 3.1 GiB: {seconds(refuse, path):.2f} s")


if __name__ == "__main__":
    main()

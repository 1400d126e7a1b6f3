"""The first pictures of a LeRobot episode, each loaded only if a features function asks for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mdp_guarantees.errors import import_extra
from mdp_guarantees.files.parquet import Parquet
from mdp_guarantees.files.unpacking import FileError

_SAME_FRAME = 1e-3  # Seconds.


@dataclass(frozen=True)
class Cameras:
    """Where a data set's pictures are.

    Attributes:
        keys: The features that are pictures. All but the `videos` are in the data `files`.
        index: What meta/ lists for each episode. From v3.0 on, that says where its videos are.
    """

    folder: Path
    keys: Sequence[str]
    videos: Sequence[str]
    files: Sequence[Parquet]
    index: Mapping[str, Mapping[str, float]]
    video_path: str | None
    chunk_size: int

    def observation(
        self, state: Mapping[str, np.ndarray], episode: str, row: int
    ) -> Mapping[str, np.ndarray]:
        """Return the observation of an episode's first row, by feature."""
        loaders = {key: values.copy for key, values in state.items()}
        return _Lazy(loaders | {key: partial(self._load, key, episode, row) for key in self.keys})

    def _load(self, key: str, episode: str, row: int) -> np.ndarray:
        if key in self.videos:
            return self._frame(key, episode)
        ends = np.cumsum([file.n_rows for file in self.files])
        place = int(np.searchsorted(ends, row, side="right"))
        return self.files[place].picture(key, row - ends[place] + self.files[place].n_rows)

    def _frame(self, key: str, episode: str) -> np.ndarray:
        listed = self.index.get(episode, {})
        numbers = {
            name: listed.get(f"videos/{key}/{name}", 0) for name in ("chunk_index", "file_index")
        }
        numbers |= {"episode_index": int(episode), "episode_chunk": int(episode) // self.chunk_size}
        name = (self.video_path or "").format(video_key=key, **numbers)
        if (
            Path(name).is_absolute()
            or ".." in Path(name).parts
            or not (self.folder / name).is_file()
        ):
            raise FileError(f"{self.folder} has no video {name:.200}. Download the videos too.")
        av = import_extra("av", extra="video", purpose="Reading a LeRobot video")
        begin = listed.get(f"videos/{key}/from_timestamp", 0)
        with (self.folder / name).open("rb") as file, av.open(file, format="mp4") as video:
            video.seek(int(begin * av.time_base))
            for frame in video.decode(video=0):
                if frame.time >= begin - _SAME_FRAME:
                    return frame.to_ndarray(format="rgb24")
        raise FileError(f"{self.folder / name} ends before episode {episode}. Download it again.")


class _Lazy(Mapping[str, np.ndarray]):
    def __init__(self, loaders: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self._loaders = loaders

    def __getitem__(self, key: str) -> np.ndarray:
        return self._loaders[key]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)

"""A study's folder: its settings, and each piece of work as soon as it is done.

Every file is written whole or not at all, and its content depends on the settings alone. So a
study that is killed at any moment can go on from what is there.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mdp_guarantees.envs.domain import Trajectories
from mdp_guarantees.episodes.collection.collector import Collector
from mdp_guarantees.episodes.collection.rollout import Block
from mdp_guarantees.episodes.record import Episodes, load_episodes
from mdp_guarantees.files.output import PathLike, new_folder, to_json, write_text
from mdp_guarantees.parallel import finish_tasks
from mdp_guarantees.storage import archive
from mdp_guarantees.storage.study import BLOCK, PART, BlockKeys, PartKeys
from mdp_guarantees.studies.measuring import FIGURES, Illustration, Measurement
from mdp_guarantees.studies.plan import Plan

SETTINGS = "study.json"
_FORMAT_VERSION = 1
_MOST_DIFFERENCES = 4


@contextmanager
def study_folder(plan: Plan, out: PathLike | None, *, resume: bool) -> Iterator[Path]:
    """Claim a new folder; or, to resume, check that `out` holds this very study.

    Without `out`, the study to resume is the newest under runs/ that has these settings.
    """
    recorded = {"format_version": _FORMAT_VERSION, **plan.settings}
    if resume and out is None:
        out = _newest(recorded)
    if out is not None and (Path(out) / SETTINGS).exists():
        if not resume:
            raise ValueError(
                f"{out} already holds a study. Results are never overwritten: go on with it "
                "(--resume), or choose another --out."
            )
        _check_same(Path(out), recorded)
        yield Path(out)
        (Path(out) / ".in-use").unlink(missing_ok=True)
        return
    if resume and out is not None and [path.name for path in Path(out).glob("*")] == [".in-use"]:
        (Path(out) / ".in-use").unlink()  # It was killed before it wrote anything.
    with new_folder(out, f"study-{Path(plan.cases[0].env).stem}") as folder:
        write_text(folder / SETTINGS, to_json(recorded))
        try:
            yield folder
        except Exception:
            if not any(folder.rglob("*.npz")):  # Nothing to resume: free it for a second try.
                shutil.rmtree(folder / "parts", ignore_errors=True)
                (folder / SETTINGS).unlink(missing_ok=True)
            raise


def _newest(recorded: Mapping[str, Any]) -> Path:
    files = sorted(Path("runs").glob(f"*/{SETTINGS}"), key=lambda path: -path.stat().st_mtime_ns)
    if not files:
        raise ValueError("There is no study under runs/ to resume. Name its folder with --out.")
    text = to_json(recorded).encode()
    return next((path for path in files if path.read_bytes() == text), files[0]).parent


def _check_same(folder: Path, recorded: Mapping[str, Any]) -> None:
    try:
        stored = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))
    except (OSError, RecursionError, ValueError) as error:
        raise ValueError(
            f"Cannot read {folder / SETTINGS}, so the study cannot be resumed: {error}. Begin it "
            "again with another --out."
        ) from error
    if differences := list(dict.fromkeys(_differences("settings", stored, recorded))):
        raise ValueError(
            f"The study in {folder} has other settings: "
            f"{'; '.join(differences[:_MOST_DIFFERENCES])}. Resume it with the same ones, or "
            "begin a new study with another --out."
        )


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new | old:
            label = f"the fingerprint of {key}" if name == "fingerprints" else key
            yield from _differences(label, old.get(key), new.get(key))
    elif name == "cases" and isinstance(old, list) and isinstance(new, list):
        yield from _differences("the number of cases", len(old), len(new))
        for old_case, new_case in zip(old, new, strict=False):
            yield from _differences("a case", old_case, new_case)
    elif old != new:
        was, now = ("not given" if value is None else f"{value!s:.60}" for value in (old, new))
        yield f"{name} was {was}, now {now}"


@dataclass(frozen=True)
class Store:
    """The work that is kept in a study's folder."""

    folder: Path

    def episodes(self, name: str, collector: Collector, count: int, **workers: Any) -> Episodes:
        """Return the kept episodes, playing only the blocks of them that are not yet there."""
        path, blocks = self.folder / f"{name}.npz", self.folder / "parts" / name
        if path.exists():
            return replace(load_episodes(path), source=collector.source)
        blocks.mkdir(parents=True, exist_ok=True)
        episodes = collector.collect(count, run=_Blocks(blocks), **workers)
        episodes.save(path)
        shutil.rmtree(blocks, ignore_errors=True)
        return episodes

    def load(self, name: str, shape: tuple[int, int]) -> Measurement | None:
        """Return a kept measurement of `shape` (specs, repeats), if there is one."""

        def build(header: PartKeys, arrays: archive.Arrays) -> Measurement:
            archive.require(arrays["figures"].shape == (*shape, len(FIGURES)), "its size is wrong")
            images = {key: png.tobytes() for key, png in archive.unnest("images", arrays).items()}
            return Measurement(arrays["figures"], Illustration(header["facts"], images))

        return _read(self._part(name), PART.reader(build))

    def save(self, name: str, measurement: Measurement) -> None:
        """Keep a measurement."""
        shown = measurement.illustration
        images = {key: np.frombuffer(png, np.uint8) for key, png in shown.images.items()}
        arrays = {"figures": measurement.figures, **archive.nest("images", images)}
        self._part(name).parent.mkdir(exist_ok=True)
        PART.write(self._part(name), {"facts": dict(shown.facts)}, arrays)

    def _part(self, name: str) -> Path:
        return self.folder / "parts" / f"{name}.npz"


def _read(path: Path, reader: archive.Reader[Any]) -> Any:
    if not path.exists():
        return None
    try:
        return archive.read_archive(path, reader)
    except ValueError as error:
        raise ValueError(
            f"{path} is damaged. Delete it and resume, and that part is done again."
        ) from error


@dataclass(frozen=True)
class _Blocks:
    """Stands in for `run_tasks` in a collection, with a file for each block of episodes."""

    folder: Path

    def __call__(self, play: Any, tasks: Sequence[Any], **workers: Any) -> Iterator[Block]:
        paths = [self.folder / f"{index}.npz" for index in range(len(tasks))]
        missing = [index for index, path in enumerate(paths) if not path.exists()]
        with closing(finish_tasks(play, [tasks[i] for i in missing], **workers)) as finished:
            for path in paths:
                while not path.exists():
                    place, block = next(finished)
                    _write_block(paths[missing[place]], block)
                yield _read(path, BLOCK.reader(_build_block))
            next(finished, None)  # Lets the workers end in peace, and so be used again.


def _write_block(path: Path, block: Block) -> None:
    arrays = {name: part for name, part in vars(block.trajectories).items() if part is not None}
    infos = arrays.pop("infos")
    arrays |= {f"infos/{index}": values for index, values in enumerate(infos.values())}
    header: BlockKeys = {"infos": list(infos), "replays": block.replays}
    BLOCK.write(path, header, {"starts": block.starts, **arrays})


def _build_block(header: BlockKeys, arrays: archive.Arrays) -> Block:
    parts: dict[str, Any] = dict(arrays)
    infos = {key: parts.pop(f"infos/{index}") for index, key in enumerate(header["infos"])}
    return Block(parts.pop("starts"), Trajectories(**parts, infos=infos), header["replays"])

import json
import os

import numpy as np
import pytest

from mdp_guarantees.files.output import atomic_file, check_new_file, new_folder, to_json


@pytest.mark.parametrize("nameless", [True, False])
def test_a_file_is_whole_or_as_it_was(tmp_path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    path = tmp_path / "result"
    with atomic_file(path) as file:
        file.write(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("result", b"old")]


def test_an_infinite_edge_is_valid_json_that_reads_back():
    text = to_json({"edges": np.array([-np.inf, 1.5, np.inf])})
    edges = json.loads(text, parse_constant=pytest.fail)["edges"]
    assert [float(edge) for edge in edges] == [-np.inf, 1.5, np.inf]


def test_two_runs_at_once_never_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_folder(None, "../a b") as one, new_folder(None, "../a b") as other:
        assert one != other and one.parent.name == other.parent.name == "runs"
    with new_folder("out", ""), pytest.raises(ValueError, match="never overwritten"):
        new_folder("out", "").__enter__()
    assert [path.name for path in tmp_path.rglob("*")] == ["runs"]


def test_unwritable_and_existing_places_are_refused(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(ValueError, match="already exists"):
        check_new_file(tmp_path / "file")
    with pytest.raises(ValueError, match="Cannot write"):
        new_folder(tmp_path / "file" / "run", "").__enter__()

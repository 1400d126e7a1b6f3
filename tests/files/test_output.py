import json
import subprocess
import sys

import numpy as np
import pytest

from mdp_guarantees.files.output import (
    atomic_file,
    check_new_file,
    held_folder,
    new_folder,
    to_json,
)


def test_a_file_is_whole_or_as_it_was(tmp_path):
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


@pytest.mark.slow
def test_a_folder_is_held_only_while_its_process_lives(tmp_path):
    code = (
        "import sys\nfrom mdp_guarantees.files.output import atomic_file, new_folder\n"
        "with new_folder(sys.argv[1], '') as folder, atomic_file(folder / 'half'):\n"
        "    print(flush=True)\n"
        "    input()"
    )
    folder, pipe = tmp_path / "r", subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code, folder], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        for claim in (new_folder(folder, ""), held_folder(folder)):
            with pytest.raises(ValueError, match="Another command is working"):
                claim.__enter__()
        holder.kill()
    with new_folder(folder, ""):
        (folder / "result").touch()
    with pytest.raises(ValueError, match="it holds result"):
        new_folder(folder, "").__enter__()
    assert not (folder / ".in-use").exists()

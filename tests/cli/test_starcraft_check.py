import json
import sys

import pytest

from mdp_guarantees.cli import starcraft_check
from tests.envs.starcraft.installing import Installed

COMMANDS = [("starcraft-check",), ("run", "--env", "starcraft", "--jobs", 2)]


@pytest.fixture
def game(tmp_path_factory, monkeypatch):
    installed = Installed(tmp_path_factory.mktemp("game"), monkeypatch)
    yield installed
    assert installed.leftovers() == []


@pytest.mark.slow
def test_outcomes_stand_beside_the_simulators(cli, game, tmp_path):
    game.map_file.rename(tmp_path / "my map.SC2Map")
    outcome = cli("starcraft-check", "--battles", 2, "--map-file", "my map.SC2Map", "--json")
    assert outcome.code == 0
    matches = json.loads(outcome.out)["matches"]
    assert [match["match"] for match in matches] == ["5v8", "8v8", "12v8", "12v8 + 12"]
    assert [match["game"]["won"] for match in matches[::2]] == [0, 1]
    assert not any(match["differs"] for match in matches)
    assert len(game.seeds) == 8


@pytest.mark.slow
def test_a_game_that_fights_otherwise_is_flagged(cli, game, monkeypatch):
    monkeypatch.setattr(starcraft_check, "MATCHES", [(12, 8, 0)])
    game.plan("refuse")  # Blue then never leaves its start, so the battle lasts longer.
    outcome = cli("starcraft-check")
    assert "refused an order" in outcome.err
    assert "In 1 of 1 matches it differs" in outcome.out


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_package(cli, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "pysc2.run_configs", None)
    assert_refused(cli(*command), 'pip install ".[starcraft]"')


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_map_program_or_game(cli, game, monkeypatch, command):
    game.map_file.unlink()
    assert_refused(cli(*command), "github.com/oxwhirl/smacv2")
    game.program.chmod(0o644)
    assert_refused(cli(*command), "SC2_x64 is missing or not executable")
    monkeypatch.setenv("SC2PATH", str(game.folder / "nowhere"))
    assert_refused(cli(*command), "set SC2PATH")
    assert game.launches == []


def assert_refused(outcome, remedy):
    assert (outcome.code, outcome.out) == (2, "")
    assert remedy in outcome.err
    assert "--env starcraft-sim" in outcome.err

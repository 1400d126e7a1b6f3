from tests.release import surface


def test_all_that_was_released_is_still_there():
    assert sorted(surface.recorded() - surface.current()) == []


def test_all_that_is_public_is_on_record():
    unrecorded = sorted(surface.current() - surface.recorded())
    assert unrecorded == [], "If these are to stay for good, run: python -m tests.release.surface"

"""The snapshot may only ever save time."""

import os

import pytest

from gridkit.broker.table import parsing, snapshot
from gridkit.broker.table.snapshot import MOST_SNAPSHOTS, load_resources
from gridkit.classad import parse_ad

CE = '[GlueCEUniqueID = "a"; Free = 11; Tags = {"x", "y"}; Half = Free / 2; Inner = [N = 1]]\n'


@pytest.fixture
def path(tmp_path):
    file = tmp_path / "ces"
    file.write_text(CE)
    return file


@pytest.fixture
def parses(monkeypatch):
    """One entry for each time that a resources file is parsed."""
    calls, real = [], parsing.parse_source
    monkeypatch.setattr(parsing, "parse_source", lambda *args: calls.append(args) or real(*args))
    return calls


def first_ce(path):
    resources = load_resources(str(path))
    assert resources.attribute("tags").member("x")[0] & 1
    return resources.ad(0)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_unchanged_file_is_parsed_once(path, parses, line_end):
    path.write_bytes(CE.replace("\n", line_end).encode())
    assert first_ce(path) == first_ce(path) == parse_ad(CE)
    assert len(parses) == 1


@pytest.mark.parametrize("changed", [CE.replace("11", "12"), CE.replace("]]\n", "];]")])
def test_a_change_shows_even_with_the_same_size_and_time(path, parses, changed):
    first_ce(path)
    before = path.stat()
    path.write_text(changed)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert first_ce(path) == parse_ad(changed)
    assert len(parses) == 2


def test_a_file_that_grows_or_shrinks_is_read_again(path):
    for text in (CE, CE + CE.replace('"a"', '"b"'), CE):
        path.write_text(text)
        assert load_resources(str(path)).size == text.count("\n")


def test_damage_anywhere_gives_the_right_answer_and_is_mended(path, home):
    first_ce(path)
    (file,) = (home / "cache").iterdir()
    good = file.read_bytes()
    for at in range(0, len(good), 7):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
            file.write_bytes(damaged)
            assert first_ce(path) == parse_ad(CE)
            assert file.read_bytes() != damaged


def test_a_snapshot_of_another_version_is_not_used(path, parses, monkeypatch):
    first_ce(path)
    monkeypatch.setattr(snapshot, "_STAMP", snapshot._STAMP.replace(b"Python 3", b"Python 4"))
    assert first_ce(path) == parse_ad(CE)
    assert len(parses) == 2


def test_columns_read_late_belong_to_the_text_that_was_loaded(path):
    first_ce(path)
    earlier = load_resources(str(path))
    path.write_text(CE.replace("11", "12"))
    assert first_ce(path).evaluate("Free") == 12
    assert earlier.ad(0).evaluate("Free") == 11


def test_a_cache_that_cannot_be_written_is_no_failure(path, home):
    home.write_text("a file, where a folder should be")
    assert first_ce(path) == parse_ad(CE)


def test_snapshots_are_private_and_do_not_pile_up(tmp_path, home):
    for number in range(MOST_SNAPSHOTS + 3):
        (tmp_path / str(number)).write_text(CE)
        first_ce(tmp_path / str(number))
    files = list((home / "cache").iterdir())
    assert len(files) == MOST_SNAPSHOTS
    assert not any(each.stat().st_mode & 0o077 for each in (home, *files))

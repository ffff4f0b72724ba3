import fcntl
import os
import resource

import pytest
from sites import write

from gridkit.base.errors import BadInput
from gridkit.base.files import remove_tree, write_atomically
from gridkit.base.settings import read_settings, words
from gridkit.base.units import parse_duration, parse_size
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.waiting import readable
from gridkit.bundle.folder import read_report

SCHEMA = {"": {"wall_limit": int}, "vo *": {"allow": words, "note": str}}


def test_settings_as_people_type_them(tmp_path):
    path = tmp_path / "conf"
    path.write_bytes(
        b'\xef\xbb\xbf Wall-Limit=5 # s\r\n\r\n; old\r\n[ VO  cms ]\r\nallow = a, b#c\r\nnote = "x # y"'
    )
    assert read_settings(str(path), SCHEMA) == {
        "": {"wall_limit": 5},
        "vo cms": {"allow": ["a", "b#c"], "note": "x # y"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nwall_limt = 5", ":2:1: unknown setting wall_limt; did you mean wall_limit?"),
        ("allow = a", "belongs under [vo NAME]"),
        ("[site]", "unknown section"),
        ("wall_limit = 1\nwall_limit = 2", "set twice"),
        ("wall_limit", "expected key = value"),
    ],
)
def test_bad_settings(tmp_path, text, message):
    (tmp_path / "conf").write_text(text)
    with pytest.raises(BadInput) as refusal:
        read_settings(str(tmp_path / "conf"), SCHEMA)
    assert message in str(refusal.value)


def test_units():
    assert list(map(parse_duration, ["90", "15m", "1h 30M", "2d"])) == [90, 900, 5400, 172800]
    assert list(map(parse_size, ["500", "2k", "1.5 GiB"])) == [500, 2048, 3 << 29]
    for bad in ("", "1h30", "-5", "soon"):
        with pytest.raises(ValueError, match="not a duration"):
            parse_duration(bad)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    write_atomically(f"{tmp_path}/file", b"old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        write_atomically(f"{tmp_path}/file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_removing_a_tree_follows_no_link(tmp_path):
    (tmp_path / "keep/file").mkdir(parents=True)
    (tmp_path / "tree/locked/in").mkdir(parents=True)
    (tmp_path / "tree/link").symlink_to(tmp_path / "keep")
    (tmp_path / "tree/locked").chmod(0)
    remove_tree(f"{tmp_path}/tree")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "keep"]


def test_a_lock_has_one_holder(tmp_path):
    path = f"{tmp_path}/lock"
    with Lock(path):
        assert is_locked(path)
        assert not Lock(path).acquire(wait=False)
    assert not is_locked(path)


@pytest.mark.parametrize(
    "outcome",
    ['{"index": "../x", "started": 1, "seconds": 1}', '{"index": 1, "started": NaN, "seconds": 1}', '{"index": 1}',
     '{"index": 1, "started": 1, "seconds": 1, "verdict": "great"}', '{"index": 1, "started": 1, "seconds": 1, "cause": "\\ud800"}', "[", "7"],
)  # fmt: skip
def test_a_damaged_report_says_nothing(tmp_path, outcome):
    sound = '{"index": 0, "started": 1, "seconds": 1}'
    for name, outcomes in (("sound", sound), ("damaged", f"{sound}, {outcome}")):
        (tmp_path / name).write_text(f'{{"outcomes": [{outcomes}], "returned": []}}')
    assert [len(read_report(f"{tmp_path}/{name}").outcomes) for name in ("sound", "damaged")] == [
        1,
        0,
    ]


@pytest.mark.parametrize("field", ["wish", "wave_request"])
def test_a_wave_request_is_read_under_either_name(tmp_path, field):
    outcome = f'{{"index": 0, "started": 1, "seconds": 1, "{field}": "continue"}}'
    (tmp_path / "report").write_text(f'{{"outcomes": [{outcome}], "returned": []}}')
    assert read_report(f"{tmp_path}/report").outcomes[0].wave_request == "continue"


def test_a_descriptor_with_a_high_number_can_be_waited_for():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    output, feed = os.pipe()
    high = fcntl.fcntl(output, fcntl.F_DUPFD, 1024)
    assert readable([high], 0) == []
    os.close(feed)
    assert readable([high], 10) == [high]
    os.close(high)
    os.close(output)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ('[vo a]\ndeny = {"x", \u201cy\u201d};', None),
        ("[vo a]\ndeny = x ; not y", "a comment starts with #"),
        ("[vo a, b]\ndeny = x", "must have one name"),
        ("[vo /a]\ndeny = x", "must have one name"),
    ],
)
def test_a_list_of_sites_is_understood_or_refused(text, outcome):
    path, schema = str(write("conf", text)), {"vo *": {"deny": words}}
    if outcome:
        with pytest.raises(BadInput, match=outcome):
            read_settings(path, schema)
    else:
        assert read_settings(path, schema) == {"vo a": {"deny": ["x", "y"]}}

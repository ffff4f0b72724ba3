import calendar
import os
import random
import time

import pytest
from node.nodes import features, keys_in
from sites import write

from gridkit.node import system
from gridkit.node.features.machine import Machine, score_per_core
from gridkit.node.features.times import parse_time
from gridkit.node.settings import MachineSettings, machine_settings

OLD, NEW = "etc/machinefeatures", "var/lib/gridkit/machinefeatures"


@pytest.fixture
def machine(gk, tmp_path):
    return lambda words, **how: gk("gk-machinefeatures", *words.split(), "--root", tmp_path, **how)


def test_each_generation_gets_its_own_meaning_of_hs06(machine, tmp_path):
    done = machine("set --hs06-per-core 11.25 --cpus 8 --grace 1h", umask=0o077)
    assert done.stdout + done.stderr == ""
    assert keys_in(tmp_path / OLD) == {"hs06": "11.25", "shutdowntime": ""}
    assert keys_in(tmp_path / NEW) == {"hs06": "90", "total_cpu": "8", "grace_secs": "3600"}
    assert (tmp_path / NEW / "hs06").stat().st_mode & 0o777 == 0o644
    assert (tmp_path / NEW).stat().st_mode & 0o777 == 0o755


def test_options_and_an_announcement_outlast_a_refresh(machine, tmp_path):
    machine("set --hs06-whole-machine 100 --cpus 8")
    machine("shutdown 2100-01-01T00:00Z")
    machine("refresh")
    assert keys_in(tmp_path / OLD) == {"hs06": "12.5", "shutdowntime": "4102444800"}
    machine("set --reset --cpus 8")
    assert keys_in(tmp_path / NEW) == {"total_cpu": "8", "shutdowntime": "4102444800"}
    machine("cancel")
    assert keys_in(tmp_path / NEW) == {"total_cpu": "8"}


def test_set_keeps_what_it_was_not_given(machine, tmp_path):
    machine("set --hs06-whole-machine 100 --cpus 8 --only-2016")
    for words, hs06, cpus, grace in (
        ("--grace 1h", 100, 8, 3600),
        ("", 100, 8, 3600),
        ("--cpus 4", 50, 4, 3600),
        ("--hs06-whole-machine 60 --grace 0", 60, 4, 0),
        ("--hs06-per-core 10", 40, 4, 0),
    ):
        machine(f"set {words}")
        expected = {"hs06": hs06, "total_cpu": cpus, "grace_secs": grace}
        assert keys_in(tmp_path / NEW) == {key: str(value) for key, value in expected.items()}
    assert not (tmp_path / OLD).exists()


@pytest.mark.parametrize(("booted", "kept"), [(999, True), (1001, False)])
def test_only_a_boot_after_its_time_clears_an_announcement(tmp_path, monkeypatch, booted, kept):
    with Machine(str(tmp_path)) as machine:
        machine.memory.announced = 1000
        machine.write(MachineSettings())
    monkeypatch.setattr(system, "boot_time", lambda: booted)
    with Machine(str(tmp_path)) as machine:
        machine.write(MachineSettings())
    assert ("shutdowntime" in keys_in(tmp_path / NEW)) == kept


@pytest.mark.parametrize(("mode", "expected"), [("reboot", "4000000000"), ("dry-poweroff", "")])
def test_a_shutdown_scheduled_with_systemd_is_picked_up(machine, tmp_path, mode, expected):
    write("run/systemd/shutdown/scheduled", f"USEC=4000000000123456\nWARN_WALL=1\nMODE={mode}\n")
    assert ("shutdown -c" in machine("cancel").stderr) == bool(expected)
    assert keys_in(tmp_path / OLD)["shutdowntime"] == expected


@pytest.mark.parametrize("virtual", ["yes", "no"])
def test_settings_as_windows_saves_them(machine, tmp_path, virtual):
    text = (
        "\ufeff[Machine]\r\nHS06_per_core=10 # old\r\n\r\ncpus = 4\r\nempty-shutdown-files = on\r\n"
    )
    write("etc/gridkit/node.conf", f"{text}shutdown_command = /bin/end\r\nvirtual = {virtual}")
    machine("refresh")
    assert keys_in(tmp_path / NEW) == {"hs06": "40", "total_cpu": "4", "shutdowntime": ""}
    assert ("shutdowncommand" in keys_in(tmp_path / OLD)) == (virtual == "yes")


def test_a_score_comes_from_the_table_or_not_at_all(tmp_path):
    table = "[hs06_per_core]\nAMD EPYC * = 15\namd epyc 7302 * = 16.5\nXeon E5-2630 = 9\n"
    settings = machine_settings(str(write(tmp_path / "node.conf", table)))
    models = ("AMD  EPYC 7302 16-Core", "AMD EPYC 9654", "Xeon E5-2630 v4", "")
    assert [score_per_core(settings, model, 8) for model in models] == [16.5, 15, None, None]


def test_a_sites_own_folder_of_2016_is_never_overwritten(machine, tmp_path):
    features(tmp_path / OLD, hs06=640, total_cpu=64)
    assert "only_2016" in machine("set --hs06-per-core 10", status=1).stderr
    machine("set --hs06-per-core 10 --only-2016")
    assert keys_in(tmp_path / OLD) == {"hs06": "640", "total_cpu": "64"}


def test_no_score_for_one_core_stays_where_a_profile_sends_readers_of_2016(machine, tmp_path):
    machine("set --hs06-per-core 10")
    write("etc/profile.d/mjf.sh", 'export MACHINEFEATURES="/etc/machinefeatures/"\n')
    assert "mjf.sh" in machine("refresh", status=1).stderr
    assert keys_in(tmp_path / OLD) == {"shutdowntime": ""}
    machine("set --only-2016")
    assert os.listdir(tmp_path / OLD) == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("set --hs06-per-core 11,5", "no comma"),
        ("shutdown +30", "needs a unit"),
        ("shutdown 20300101", "in the past"),
        ("refresh --config none", "No such file"),
    ],
)
def test_bad_input_is_named(machine, words, cause):
    assert cause in machine(words, status=2).stderr


@pytest.mark.parametrize(
    "text",
    ["[]", '{"announced": "soon"}', '{"options": 3}', '{"options": {"cpus": "many"}}'],
)
def test_a_damaged_memory_is_named(machine, tmp_path, text):
    write(tmp_path / "var/lib/gridkit/machine.json", text)
    assert "machine.json is damaged" in machine("refresh", status=2).stderr


def test_every_option_outlasts_a_refresh(machine, tmp_path):
    machine("set --hs06-per-core 0.001 --cpus 3 --grace 90 --shutdown-command /sbin/halt"
            " --only-2016 --empty-shutdown-files")  # fmt: skip
    before = keys_in(tmp_path / NEW)
    machine("refresh")
    assert keys_in(tmp_path / NEW) == before
    assert (before["grace_secs"], before["shutdowntime"]) == ("90", "")


def test_a_time_means_the_same_however_it_is_spelled():
    chance = random.Random(6)
    for _ in range(300):
        when, hours = chance.randrange(10**9, 4 * 10**9), chance.randrange(-11, 12)
        zone = chance.choice(["{:+03}:00", "{:+03}00", " {:+03}"]).format(hours) if hours else "z"
        form = f"%Y-%m-%d{chance.choice('T ')}%H:%M:%S{chance.choice(['', '.5'])}"
        assert parse_time(time.strftime(form, time.gmtime(when + hours * 3600)) + zone) == when
        assert parse_time(f" {when}") == when
    assert parse_time("2030-05-31T18:00 UTC") == calendar.timegm((2030, 5, 31, 18, 0, 0))
    before = int(time.time())
    assert before <= parse_time("+1h30m") - 5400 <= time.time()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("etc/profile", "export MACHINEFEATURES=${MACHINEFEATURES:-/etc/machinefeatures}"),
        ("etc/profile", ': "${MACHINEFEATURES:=/etc/machinefeatures}"'),
        ("etc/gridkit/node.conf", "[jobs]\nmachinefeatures = /etc/machinefeatures/"),
    ],
)
def test_other_ways_to_send_readers_of_2016_there(machine, tmp_path, path, text):
    write(path, text)
    machine("set --hs06-per-core 10", status=1)
    assert keys_in(tmp_path / OLD) == {"shutdowntime": ""}


def test_offering_fewer_processors_does_not_make_them_faster(machine, tmp_path):
    write("etc/gridkit/node.conf", "[machine]\nhs06_whole_machine = 320\ncpus = 32")
    machine("set --cpus 16")
    assert (keys_in(tmp_path / OLD)["hs06"], keys_in(tmp_path / NEW)["hs06"]) == ("10", "160")


def test_a_setting_below_the_table_is_not_taken_for_a_model(machine):
    write("etc/gridkit/node.conf", "[hs06_per_core]\n* = 10\nCpus = 32")
    assert ":3:1: unknown setting Cpus; it belongs under [machine]" in (
        machine("refresh", status=2).stderr
    )

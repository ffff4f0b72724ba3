"""Nothing that a workunit made is dropped in silence."""

import os
import shutil
import sys

import pytest
from sites import drain, lines_in, records, shell_job, status, submit, tree, write


def files_in(folder):
    return {name: text.strip() for name, text in tree(folder).items() if text}


def run(gk, body, more="", status=0):
    errors = gk("gk-run", "--output", "out", shell_job(body, more), status=status).stderr
    return files_in("out/0"), errors


@pytest.fixture
def inputs():
    for path in ("same", "edited", "case/same", "case/deep/edited"):
        write(path, "old")
    return 'InputSandbox = {"job.sh", "same", "edited", "case"};'


def test_new_and_changed_files_come_back_by_default(gk, inputs):
    body = """echo new | tee edited case/deep/edited case/new .hidden stdout $TMPDIR/junk > /dev/null
        mkdir -p a/b; echo new > a/b/c; chmod +x same; mkfifo pipe"""
    files, errors = run(gk, body, f"{inputs} Parameters = 3;")
    made = ("edited", "case/deep/edited", "case/new", ".hidden", "stdout.2", "a/b/c")
    assert (files, errors) == (dict.fromkeys(made, "new"), "")
    assert files_in("out/2") == files


def test_an_empty_output_sandbox_keeps_none(gk):
    assert run(gk, "echo new | tee a", "OutputSandbox = {};") == ({"stdout": "new"}, "")


def test_a_link_that_is_not_followed_is_named(gk, inputs):
    files, errors = run(gk, "ln -s /etc/passwd out; ln -s case in; ln -s same small", inputs)
    assert files == {"small": "old"} and "in, out" in errors


def test_two_stars_reach_every_depth(gk):
    body = "mkdir -p r/a/b r/.c; for f in r/1 r/a/2 r/a/b/3 r/.c/4; do echo x > $f.txt; done; ln -s . r/o"
    files, _ = run(gk, body, 'OutputSandbox = "r/**/*.txt";')
    assert sorted(files) == ["1.txt", "2.txt", "3.txt"]


def test_a_named_output_that_is_missing_fails_and_the_rest_is_delivered(gk):
    more = 'Parameters = {"[b]"}; OutputSandbox = {"a", "_PARAM_", "*.none"};'
    files, errors = run(gk, "echo x | tee a > b", more, status=1)
    assert files == {"a": "x"} and "output missing, with [b]\n    | [b]" in errors


def test_a_pattern_that_matches_nothing_draws_a_warning(gk):
    assert "*.none" in run(gk, "true", 'OutputSandbox = "*.none";')[1]


def test_tmpdir_is_private_empty_and_short_enough_for_a_socket(gk, monkeypatch, tmp_path):
    monkeypatch.setenv("GRIDKIT_HOME", str(tmp_path / ("long" * 30)))
    bind = "import os, socket; socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + '/s' + 's' * 60)"
    body = f"""ls -A $TMPDIR; stat -c '%F %a' $TMPDIR; {sys.executable} -c "{bind}"; echo $TMPDIR >&2
        [ $(stat -c %d $TMPDIR) = $(stat -c %d .) ] && [ $GRIDKIT_INDEX != 1 ] || rm -r $TMPDIR"""
    run(gk, body, "Parameters = 4; MaxRunning = 1;")
    for at in range(4):
        assert lines_in(f"out/{at}/stdout") == ["directory 700"]
        assert not os.path.lexists(os.path.dirname(lines_in(f"out/{at}/stderr")[0]))


def test_a_wave_starts_from_the_files_as_the_last_one_left_them(gk, inputs):
    body = """[ $GRIDKIT_WAVE = 1 ] && rm same case/same && mkdir ck && touch ck/gone
        [ $GRIDKIT_WAVE = 2 ] && rm ck/gone
        echo $GRIDKIT_WAVE | tee -a ck/state >> case/deep/edited; find . -type f | sort | xargs"""
    more = f'{inputs} Waves = 4; OutputSandbox = {{"ck/*", "case/deep/edited"}};'
    assert run(gk, body, more)[0] == {
        "stdout": "./case/deep/edited ./ck/state ./edited ./job.sh",
        "state": "1\n2\n3\n4",
        "edited": "old1\n2\n3\n4",
    }


def test_parts_all_come_back_and_reach_the_next_wave_alone(gk):
    body = """ls | xargs >> seen; echo $GRIDKIT_WAVE > traj.$GRIDKIT_WAVE
        [ $GRIDKIT_WAVE != 4 ] || echo end > final"""
    more = 'Waves = 4; OutputSandbox = {"*", "traj.$GRIDKIT_WAVE", "final"};'
    files, errors = run(gk, body, more)
    assert files.pop("seen").splitlines()[1:] == [f"job.sh seen traj.{n}" for n in (1, 2, 3)]
    assert (files, errors) == ({"final": "end", **{f"traj.{n}": f"{n}" for n in (1, 2, 3, 4)}}, "")


@pytest.mark.parametrize("kept", ['"state"', '{"sta*", "log"}', '"*"'])
def test_a_wave_that_loses_its_checkpoint_fails_and_the_last_good_one_is_delivered(gk, kept):
    body = "echo $GRIDKIT_WAVE >> state; touch log; [ $GRIDKIT_WAVE != 3 ] || rm state"
    body += " log" if kept == '"*"' else ""
    files, errors = run(gk, body, f"Waves = 5; OutputSandbox = {kept};", status=1)
    assert files == {"checkpoint/state": "1\n2"} and "its checkpoint was lost" in errors


def test_a_failed_wave_is_set_apart_and_a_retry_goes_on_from_the_checkpoint(gk, tmp_path):
    body = f"""echo $GRIDKIT_WAVE | tee -a state > part.$GRIDKIT_WAVE
        [ $GRIDKIT_WAVE != 3 ] || [ -e {tmp_path}/mended ]"""
    files, _ = run(
        gk, body, 'Waves = 3; OutputSandbox = {"state", "part.$GRIDKIT_WAVE"};', status=1
    )
    assert files == {
        "checkpoint/state": "1\n2",
        "checkpoint/part.1": "1",
        "checkpoint/part.2": "2",
        "failed-wave/state": "1\n2\n3",
        "failed-wave/part.3": "3",
    }
    (job,) = (record["id"] for record in records("gk-status"))
    write("mended", "")
    gk("gk-retry", job)
    drain()
    gk("gk-output", "--dir", "out", "--force", job)
    assert files_in("out/0") == {"state": "1\n2\n3", "part.1": "1", "part.2": "2", "part.3": "3"}


def test_a_checkpoint_that_was_removed_from_the_site_restarts_nothing(gk, home, tmp_path):
    body = f"echo $GRIDKIT_WAVE >> state; [ $GRIDKIT_WAVE = 1 ] || [ -e {tmp_path}/mended ]"
    job = submit(shell_job(body, "Waves = 2;"))
    drain(status=1)
    shutil.rmtree(home / "jobs" / job / "waves")
    write("mended", "")
    gk("gk-retry", job)
    drain(status=1)
    assert status(job)["failures"][0]["cause"].startswith("its checkpoint was lost")


def test_links_and_modes_reach_the_next_wave(gk, inputs):
    body = """if [ $GRIDKIT_WAVE = 1 ]; then
            mkdir -p run/a; ln -s run/a cur; ln -s a run/b; ln -s $PWD/log run/log; ln -s /etc far
            touch log; chmod +x same
        fi
        echo $GRIDKIT_WAVE | tee -a cur/n run/b/m >> run/log; readlink cur far; find same -perm -100"""
    files, _ = run(gk, body, f"{inputs} Waves = 3;")
    assert files["run/a/n"] == files["run/a/m"] == files["log"] == "1\n2\n3"
    assert files["stdout"] == "run/a\n/etc\nsame"


def test_a_link_to_a_file_that_is_not_kept_reaches_the_next_wave_as_a_copy(gk):
    body = "(cat last; echo $GRIDKIT_WAVE) > c$GRIDKIT_WAVE 2>&-; ln -sf c$GRIDKIT_WAVE last"
    assert run(gk, body, 'Waves = 3; OutputSandbox = "last";')[0] == {"last": "1\n2\n3"}


@pytest.mark.parametrize(("part", "more"), [("t.@", ""), ("t.@", ', "*"'), ("d/t.@", ', "d/*"')])
def test_a_part_that_the_next_wave_changes_comes_back_once_as_it_was_left(gk, part, more):
    body = f"mkdir -p d; echo $GRIDKIT_WAVE > {part.replace('@', '$GRIDKIT_WAVE')}\n"
    body += f"case $GRIDKIT_WAVE in 2|4) echo more >> {part.replace('@', '$((GRIDKIT_WAVE - 1))')}; esac"
    files, _ = run(
        gk, body, f'Waves = 4; OutputSandbox = {{"{part.replace("@", "$GRIDKIT_WAVE")}"{more}}};'
    )
    assert files == {"t.1": "1\nmore", "t.2": "2", "t.3": "3\nmore", "t.4": "4"}


def test_parts_of_one_name_are_numbered_in_the_order_of_their_waves(gk):
    body = "mkdir w$GRIDKIT_WAVE; echo $GRIDKIT_WAVE > w$GRIDKIT_WAVE/t"
    files, _ = run(gk, body, 'Waves = 4; OutputSandbox = "w$GRIDKIT_WAVE/t";')
    assert files == {"t": "1", "t.2": "2", "t.3": "3", "t.4": "4"}


@pytest.mark.parametrize("kept", ["ck", "c*", "*"])
def test_an_emptied_checkpoint_folder_is_lost(gk, kept):
    body = "mkdir -p ck/a; echo $GRIDKIT_WAVE >> ck/a/n; [ $GRIDKIT_WAVE != 2 ] || rm ck/a/n"
    files, errors = run(gk, body, f'Waves = 3; OutputSandbox = "{kept}";', status=1)
    assert files == {"checkpoint/ck/a/n": "1"} and "its checkpoint was lost" in errors


def test_a_file_that_leaves_the_checkpoint_is_named_unless_it_has_a_successor(gk):
    body = "rm -f roll.*; touch state roll.$GRIDKIT_WAVE; [ $GRIDKIT_WAVE != 2 ] || rm state"
    errors = run(gk, body, "Waves = 3;")[1]
    assert "removed files of its checkpoint" in errors and errors.endswith("| state\n")

"""What a script does to its job's files, as the workunits of each call are told of it."""

import os
from pathlib import Path

import pytest
from sites import admin, drain, install, script, status, stdout_of, submit, write

from gridkit.backends.boinc.spec import AppRules, Unfit, WorkunitSpec
from gridkit.base.files import remove_tree
from gridkit.bundle.records import Manifest, Task
from gridkit.flow.feed.batches import Batch
from gridkit.flow.site import Site
from gridkit.node.sandbox import large_inputs
from gridkit.node.sandbox.scratch_space import ScratchSpace
from gridkit.state.tables import registry


class Calls:
    """A job that was sent with two files and a folder, and whose script runs the file `do`."""

    def __init__(self):
        install(maker=f". {os.getcwd()}/do; echo $line")
        sent = [write(name, name) for name in ("note", "kept", "data/deep/sent")]
        text = "subproject=lab\nscript=make\nnwus=9\n"
        self.site = Site()
        self.id = self.site.admitted(submit(write("job.txt", text), *sent[:2], "data")).id
        self.files = self.site.layout.job(self.id).files

    def batch(self):
        subproject = registry.find(self.site.store, registry.Subproject, "lab")
        return Batch(self.site, subproject, self.site.look_up(self.id), 1)

    def call(self, commands, *, dies=False):
        """Returns the new workunit's task. If the feeder `dies`, only the script has run."""
        write("do", commands)
        site, job, batch = self.site, self.site.look_up(self.id), self.batch()
        if dies:
            return batch._call.run([batch._script], {}, 600, lambda: False)
        batch.make("", lambda: False)
        with site.store:
            assert batch.commit(1) == 1
        return site.plan(self.id).task(job.cursor, *batch._lines, self.files, {"app": "app"}, str)

    def carried(self, commands):
        return sorted(map(os.path.basename, self.call(commands).get("carried", ())))


@pytest.fixture
def calls(gk):
    return Calls()


REPLACE = "echo NOT > new; touch -r note new; chmod 444 new; mv -f new note"


@pytest.mark.parametrize(
    ("commands", "changed"),
    [
        (REPLACE, ["note"]),
        ("cp -p note was; chmod u+w note; echo NOT > note; chmod 444 note; touch -r was note", ["note"]),
        ("chmod u+w data/deep; rm -f data/deep/sent; chmod u-w data/deep", ["data"]),
        ("cat note data/deep/sent > more", []),
    ],
)  # fmt: skip
def test_just_what_a_script_has_changed_goes_with_each_bundle(calls, commands, changed):
    assert [calls.carried(each) for each in ("", commands, "")] == [[], changed, changed]


def test_a_change_is_noticed_although_its_feeder_died_and_the_next_call_makes_none(calls):
    assert calls.carried("") == []
    calls.call(REPLACE, dies=True)
    assert calls.carried("") == ["note"]


def test_a_new_file_goes_with_each_bundle_even_if_it_is_read_only(calls):
    line = """line='{"inputs": ["new", "kept"]}'"""
    assert calls.carried(f"echo > new; chmod 444 new; {line}") == ["new"]


def test_unpacking_again_mends_what_was_sent_and_spares_what_the_script_has_done(calls):
    calls.call(f"{REPLACE}; chmod u+w data/deep; rm -f data/deep/sent")
    os.remove(f"{calls.files}/kept")
    calls.site.unpack(calls.id)
    files = (path for path in Path(calls.files).rglob("*") if path.is_file())
    assert {path.name: path.read_text() for path in files} == {"note": "NOT\n", "kept": "kept"}


@pytest.mark.slow
def test_a_release_brings_back_a_lost_input_although_the_script_was_called_since(gk):
    install("/bin/cat", "yes note | head -$2", 1, 1)
    text = "subproject=lab\nscript=make\nnwus=2\n"
    job = submit(write("job.txt", text), write("note", "sent\n"))
    gk("gk-feed", "--once")
    os.remove(f"{Site().layout.job(job).files}/note")
    admin("subproject set lab --min 2 --max 2")
    gk("gk-feed", "--once")
    drain(status=None)
    assert "note is gone" in status(job)["reason"]
    gk("gk-release", job)
    drain()
    assert stdout_of(job) == "sent\n" * 2


def test_unpacking_again_brings_back_a_lost_folder_but_no_first_version_of_a_changed_file(calls):
    calls.call(REPLACE)
    for name in ("note", "data"):
        remove_tree(f"{calls.files}/{name}")
    calls.call("")
    calls.site.unpack(calls.id)
    files = (path for path in Path(calls.files).rglob("*") if path.is_file())
    assert sorted(path.name for path in files) == ["kept", "sent"]


def test_what_is_intact_is_still_copied_only_once_after_unpacking_again(calls):
    calls.call("")
    calls.site.unpack(calls.id)
    assert calls.carried("") == []


@pytest.mark.parametrize("dies", [False, True])
def test_in_a_restored_home_only_the_scripts_changes_go_with_each_bundle(calls, monkeypatch, dies):
    calls.call(REPLACE)
    if dies:
        calls.call("chmod u+w data/deep/sent; echo more >> data/deep/sent", dies=True)
    admin("backup restored")
    monkeypatch.setenv("GRIDKIT_HOME", os.path.abspath("restored"))
    calls.site = Site()
    calls.files = calls.site.layout.job(calls.id).files
    changed = ["data"] * dies + ["note"]
    assert calls.carried("") == changed
    assert calls.carried(REPLACE.replace("note", "kept")) == sorted([*changed, "kept"])


def test_a_job_that_the_first_release_began_shares_its_inputs_and_follows_changes(calls):
    calls.call("echo > new")
    for record in Path(calls.files).parent.glob("files.*"):
        record.unlink()
    line = '{"inputs": ["new", "note", "data"]}'
    task = calls.site.plan(calls.id).task(0, line, calls.files, {"app": "app"}, str)
    assert task["inputs"] == ["note", "data"]
    assert calls.carried(f"line='{line}'") == ["new"]
    assert calls.carried(REPLACE) == ["note"]


def test_a_first_batch_that_was_never_committed_starts_afresh(calls):
    write("do", REPLACE)
    calls.batch().make("", lambda: False)
    assert calls.carried("") == []
    assert Path(calls.files, "note").read_text() == "note"


def test_a_scripts_pwd_is_its_jobs_folder_where_a_link_leads_to_the_home(gk, monkeypatch):
    os.mkdir("real")
    os.symlink("real", "link")
    monkeypatch.setenv("GRIDKIT_HOME", os.path.abspath("link/home"))
    calls = Calls()
    assert calls.call("line=$PWD/note")["command"][1:] == [f"{calls.files}/note"]


def test_boinc_takes_no_workunit_with_a_path_in_the_jobs_folder():
    rules = AppRules(name="app", own_files=[], outputs=[], lists_outputs=False, most_outputs=9)
    with pytest.raises(Unfit, match="the job's folder"):
        WorkunitSpec(Task(index=0, command=["app", "--in=/job/files/a"]), "/job/files", rules)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_node_keeps_no_copy_of_a_carried_file_for_a_later_runner(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(large_inputs, "LARGE", 1 << 20)
    source = tmp_path / "files/table"
    manifest = Manifest(tasks=[{"carried": [str(source)]}], input_folder=str(source.parent))
    manifest.cache, seen = f"{tmp_path}/cache", []
    source.parent.mkdir()
    for letter in "ab":
        os.utime(new := write(tmp_path / "new", letter * (5 << 20)), (1e9, 1e9))
        new.chmod(0o444)
        new.rename(source)
        space = ScratchSpace(f"{tmp_path}/{letter}", manifest, "")
        space.make()
        space.enter(f"{space.path}/0", {"table": str(source)})
        seen.append(Path("table").read_text()[0])
        assert not space.inputs.linked_sources()
        space.leave()
        space.close(keep_copies=True)
    assert seen == ["a", "b"]


def results_of_waves(gk, body, more=""):
    """Of three waves of a workunit whose script has made `par`."""
    app = script("app.sh", body)
    install(app, """echo made > par; echo '{"inputs": ["par"]}'""")
    text = f"subproject=lab\nscript=make\nnwus=1\nwaves=3\n{more}"
    gk("gk-run", "--output", "out", write("job.txt", text))
    return {path.name: path.read_text() for path in Path("out/0").iterdir() if path.stat().st_size}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "results"),
    [
        ("cat par >> state", {"state": "made\n" * 3}),
        ("echo more >> par", {"par": "made\n" + "more\n" * 3}),
        ("cat par >> state 2>&-; rm -f par", {"state": "made\n"}),
    ],
)
def test_in_waves_a_scripts_file_is_an_input_like_any_other(gk, body, results):
    assert results_of_waves(gk, body) == results


@pytest.mark.slow
def test_a_scripts_file_outlasts_a_checkpoint_with_its_base_name(gk):
    results = results_of_waves(gk, "mkdir -p sub; cat par >> sub/par", "outputs=sub/par\n")
    assert results == {"par": "made\n" * 3}

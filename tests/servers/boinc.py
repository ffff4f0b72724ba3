"""An app of the test's own in a BOINC project, with the volunteers and the validator played here.

The project is the real one that BOINC_PROJECT names, or a folder of stand-ins.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from hashlib import md5
from pathlib import Path
from xml.sax.saxutils import escape

from servers import boinc_standins as standins
from servers.boinc_standins import inside
from sites import script, write
from support import HANG_SECONDS, ROOT, command_line, wait_until

from gridkit.backends.boinc.project import Project
from gridkit.flow.site import Site
from gridkit.state.tables import registry


def make_standin_project(root, monkeypatch, site=None):
    for folder in ("templates", "download", "upload"):
        (root / folder).mkdir(parents=True)
    settings = f"<db_name>p</db_name><db_passwd>{escape(standins.PASSWORD)}</db_passwd>"
    settings += (
        f"<download_dir>{root}/download</download_dir><upload_dir>{root}/upload</upload_dir>"
    )
    write(root / "config.xml", f"<boinc><config>{settings}</config></boinc>")
    write(root / "html/inc/dir_hier.inc", "")
    standins.database(root).executescript(standins.TABLES)
    program = f"""
        #!{sys.executable} -IS
        import sys
        sys.path.insert(0, {str(ROOT / "tests/servers")!r})
        from boinc_standins import main
        main({str(root)!r})
        """
    for tool in standins.TOOLS:
        write(root / "bin" / tool, program, executable=True)
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    return StandInApp(root, site)


def real_project():
    root = os.environ.get("BOINC_PROJECT")
    assert root, "these tests need a BOINC project: make test-boinc BOINC_PROJECT=DIR"
    return App(Path(root).resolve())


class App:
    """It touches no row and no file of another app's."""

    writes_stdout = True  # whether the app sends its standard output to the file stdout
    is_wrapped = False  # whether BOINC's wrapper runs it
    compare_script = None  # as for script_validator; without one, copies are compared bit by bit

    def __init__(self, root, site=None):
        self.root = root
        self.name = f"gktest{os.urandom(4).hex()}"
        self.site = site or registry.site_value(Site().store, "id")
        self._project = Project(str(root))
        self.sql(f"""INSERT INTO app (create_time, name, user_friendly_name)
                     VALUES (0, '{self.name}', 'a test of gridkit')""")
        ((self.id,),) = self.sql(f"SELECT id FROM app WHERE name = '{self.name}'")
        self.hook = root / "bin" / f"{self.name}-hook"
        self.install_hook()
        self.templates()

    def __enter__(self):
        return self

    def install_hook(self, *options):
        script(self.hook, f'exec {" ".join(command_line("gk-boinc-hook", *options))} "$@"')

    def sql(self, text):
        return self._project.query(text)

    def run(self, tool, *args, stdin=""):
        # The daemons expect to be one folder down.
        folder = self.root / "templates" if tool == "script_assimilator" else self.root
        command = [self.root / "bin" / tool, *map(str, args)]
        done = subprocess.run(
            command, cwd=folder, input=stdin, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr

    def __exit__(self, *_):
        for (xml,) in self.sql(f"SELECT hex(xml_doc_in) FROM result WHERE appid = {self.id}"):
            for name in inside(bytes.fromhex(xml).decode(), "file_name"):
                self.path("upload", name).unlink(missing_ok=True)
        for table in ("result", "workunit", "app_version"):
            self.sql(f"DELETE FROM {table} WHERE appid = {self.id}")
        self.sql(f"DELETE FROM app WHERE id = {self.id}")
        for path in (self.hook, *(self.root / "templates").glob(f"{self.name}_*")):
            path.unlink()
        for path in self._staged_paths():
            path.unlink()
        shutil.rmtree(self.root / "gridkit" / self.site, ignore_errors=True)

    def path(self, folder, name):
        config = self._project.config
        folder = self.root / config[f"{folder}_dir"]
        return Path(standins.place(folder, name, int(config["uldl_dir_fanout"] or 1024)))

    def staged(self):
        """The text of each input that the site has staged."""
        return sorted(path.read_text() for path in self._staged_paths() if path.suffix != ".md5")

    def _staged_paths(self):
        return list((self.root / self._project.config["download_dir"]).glob(f"*/gk-{self.site}-*"))

    def templates(self, workunit="", outputs=()):
        write(
            self.root / f"templates/{self.name}_in",
            f"<input_template><workunit>{workunit}</workunit></input_template>",
        )
        infos = refs = ""
        for number, name in enumerate(outputs):
            infos += f"<file_info><name><OUTFILE_{number}/></name><max_nbytes>999</max_nbytes>"
            infos += "<url><UPLOAD_URL/></url></file_info>\n"
            refs += f"<file_ref><file_name><OUTFILE_{number}/></file_name>"
            refs += f"<open_name>{name}</open_name></file_ref>\n"
        write(
            self.root / f"templates/{self.name}_out",
            f"<output_template>\n{infos}<result>{refs}</result></output_template>",
        )

    def add_foreign(self, suffix, *more):
        """A workunit of the same app that somebody else has made."""
        line = f"--wu_name {self.name}_{suffix} --wu_template templates/{self.name}_in"
        words = " ".join([line, *more])
        self.run("create_work", "--appname", self.name, "--stdin", stdin=f"{words}\n")

    def column(self, name, condition="1"):
        sql = f"SELECT {name} FROM workunit WHERE appid = {self.id} AND {condition} ORDER BY id"
        return [value for (value,) in self.sql(sql)]

    def unsent(self):
        sql = f"SELECT count(*) FROM result WHERE appid = {self.id} AND server_state <= 2"
        return int(self.sql(sql)[0][0])

    def transition(self):
        for key in self.column("id", f"transition_time <= {time.time() + 1:.0f}"):
            self.run("transitioner", "--wu_id", key)

    def take(self, indexes=None):
        """Volunteers fetch the unsent copies of these workunits, or of all. Returns the copies."""
        self.transition()
        rows = self.sql(f"""
            SELECT result.id, workunit.name FROM result JOIN workunit ON workunitid = workunit.id
            WHERE result.appid = {self.id} AND server_state = 2""")
        wanted = tuple(f"-{index}" for index in indexes or ())
        copies = [key for key, name in rows if indexes is None or name.endswith(wanted)]
        if copies:
            now = int(time.time())
            self.sql(f"""UPDATE result SET server_state = 4, sent_time = {now},
                         report_deadline = {now + 9999} WHERE id IN ({", ".join(copies)})""")
        return copies

    def compute(self, copy, program, goes_on=lambda: True):
        """As BOINC's client 7.20.5 does."""
        ((key, bound, inputs, outputs),) = self.sql(f"""
            SELECT workunitid, rsc_disk_bound, hex(xml_doc), hex(xml_doc_in)
            FROM result JOIN workunit ON workunitid = workunit.id WHERE result.id = {copy}""")
        inputs, outputs = bytes.fromhex(inputs).decode(), bytes.fromhex(outputs).decode()
        with tempfile.TemporaryDirectory() as slot:
            for ref, checksum in zip(inside(inputs, "file_ref"), inside(inputs, "md5_cksum")):
                data = self.path("download", *inside(ref, "file_name")).read_bytes()
                assert md5(data).hexdigest() == checksum
                Path(slot, *inside(ref, "open_name")).write_bytes(data)
            command = [program, *inside(inputs, "command_line")[0].split()]
            stdout = Path(slot, "stdout" if self.writes_stdout else os.devnull)
            with stdout.open("wb") as out, Path(slot, "stderr.txt").open("wb") as err:
                done = subprocess.Popen(
                    command, cwd=slot, stdin=subprocess.DEVNULL, stdout=out, stderr=err
                )
            wait_until(lambda: done.poll() is not None or not goes_on(), HANG_SECONDS)
            done.kill()
            status, stderr = done.wait(), Path(slot, "stderr.txt").read_bytes()
            if status and self.is_wrapped:
                stderr += b"12:00:00 (99): app exit status: %#x\n" % abs(status)
                status = 195
            if sum(each.lstat().st_size for each in Path(slot).iterdir()) > float(bound):
                status = 196
            absent = []
            for ref in inside(outputs, "file_ref"):
                if (made := Path(slot, *inside(ref, "open_name"))).exists():
                    shutil.copyfile(made, self.path("upload", *inside(ref, "file_name")))
                elif "<optional/>" not in ref:
                    absent += inside(ref, "file_name")
        said = _client_report(status, stderr, absent)
        self._end(copy, key, 3 if status or absent else 1, abs(status), said.encode())

    def lose(self, copy):
        ((key,),) = self.sql(f"SELECT workunitid FROM result WHERE id = {copy}")
        self._end(copy, key, 4, 0, b"")

    def _end(self, copy, key, outcome, status, said):
        self.sql(f"""UPDATE result SET server_state = 5, outcome = {outcome}, elapsed_time = 42,
            cpu_time = 40, peak_working_set_size = 5e6, hostid = 7,
                     exit_status = {status}, stderr_out = x'{said.hex()}' WHERE id = {copy}""")
        self.sql(f"UPDATE workunit SET transition_time = 0 WHERE id = {key}")

    def validate(self):
        rows = self.sql(f"""
            SELECT workunitid, min_quorum, result.id, hex(xml_doc_in)
            FROM result JOIN workunit ON workunitid = workunit.id WHERE workunit.appid = {self.id}
            AND assimilate_state = 0 AND error_mask = 0 AND outcome = 1 ORDER BY result.id DESC""")
        for key, quorum, copy, xml in rows:
            others = [row[3] for row in rows if row[0] == key and row[2] != copy]
            if 1 + sum(self._agree(xml, other) for other in others) >= int(quorum):
                self.sql(f"""UPDATE workunit SET canonical_resultid = {copy}, assimilate_state = 1
                             WHERE id = {key}""")
        self.sql(f"UPDATE result SET validate_state = 1 WHERE appid = {self.id} AND outcome = 1")

    def _agree(self, *documents):
        """A script gets every output's path, even those that are absent or marked no_validate."""
        first, second = (
            [
                self.path("upload", *inside(ref, "file_name"))
                for ref in inside(bytes.fromhex(xml).decode(), "file_ref")
                if self.compare_script or "<no_validate/>" not in ref
            ]
            for xml in documents
        )
        if self.compare_script:
            return not subprocess.call([self.compare_script, *first, *second])
        contents = [
            [path.exists() and path.read_bytes() for path in each] for each in (first, second)
        ]
        return contents[0] == contents[1]

    def assimilate(self):
        """All that follows the volunteers' work, down to the deleting of files."""
        self.validate()
        self.transition()
        if self.column("id", "assimilate_state = 1"):
            self.run(
                "script_assimilator", "--app", self.name, "--script", self.hook.name, "--one_pass"
            )
            self.transition()
            if (self.root / "bin/file_deleter").exists():
                self.run("file_deleter", "--app", self.name, "--one_pass")

    def work(self, program, indexes=None, goes_on=lambda: True):
        for copy in self.take(indexes):
            if goes_on():
                self.compute(copy, program, goes_on)
        self.assimilate()


def _client_report(status, stderr, absent):
    text = "".join(chr(byte) if byte < 128 else f"&#{byte};" for byte in stderr)
    said = f"<stderr_txt>\n{text}\n</stderr_txt>\n"
    if status:
        message = f"process exited with code {status} ({status:#x}, {status - 256})"
        message = f"process got signal {-status}" if status < 0 else message
        said = f"<message>\n{message}</message>\n{said}"
    elif absent:
        said += "<message>\nupload failure: "
        for name in absent:
            said += f"<file_xfer_error>\n  <file_name>{name}</file_name>\n"
            said += "  <error_code>-161 (not found)</error_code>\n</file_xfer_error>\n"
        said += "</message>\n"
    return f"\n<core_client_version>7.20.5</core_client_version>\n<![CDATA[\n{said}]]>\n"


class StandInApp(App):
    """The same, without a process for each step."""

    def sql(self, text):
        return [list(map(str, row)) for row in standins.database(self.root).execute(text)]

    def run(self, tool, *args, stdin=""):
        standins.TOOLS[tool](str(self.root), list(map(str, args)), stdin)

    def use_script_validator(self, compare_script):
        self.compare_script = compare_script
        line = f"script_validator --app {self.name} --compare_script {compare_script.name}"
        daemons = f"<daemons><daemon><cmd>{line}</cmd></daemon></daemons></boinc>"
        config = self.root / "config.xml"
        config.write_text(config.read_text().replace("</boinc>", daemons))

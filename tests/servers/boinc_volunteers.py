"""A whole BOINC project in a private namespace, with two volunteers who run the real client.

It takes the programs and the empty tables of the project that BOINC_PROJECT names, and no data.
"""

import shutil
from hashlib import md5
from pathlib import Path

from servers.namespace import PATH, PYTHON
from servers.sshd import SCIENTISTS, Sshd
from sites import write
from support import ROOT

from gridkit.backends.boinc.project import Project

ACCOUNT = "grid2"  # of the project, and of the broker
_PORT = 8080
_URL = f"http://127.0.0.1:{_PORT}/"
_PLATFORM = "x86_64-pc-linux-gnu"
_PROGRAMS = """bin/create_work bin/cancel_jobs bin/stage_file_native bin/transitioner bin/feeder
    bin/script_assimilator bin/sample_bitwise_validator bin/script_validator bin/file_deleter
    bin/crypt_prog bin/wrapper cgi-bin/cgi cgi-bin/file_upload_handler"""
_CONFIG = """<boinc>
<config>
<long_name>Test</long_name>
<master_url>{url}</master_url>
<db_name>home</db_name>
<db_host>127.0.0.1</db_host>
<db_user>root</db_user>
<download_dir>{root}/download</download_dir>
<download_url>{url}download</download_url>
<upload_dir>{root}/upload</upload_dir>
<upload_url>{url}cgi-bin/file_upload_handler</upload_url>
<key_dir>{root}/keys</key_dir>
<uldl_dir_fanout>1024</uldl_dir_fanout>
<shmem_key>0x1111</shmem_key>
<daily_result_quota>500</daily_result_quota>
<max_wus_to_send>50</max_wus_to_send>
<min_sendwork_interval>0</min_sendwork_interval>
<one_result_per_user_per_wu/>
</config>
<daemons>
{daemons}
</daemons>
</boinc>
"""
_CLIENT_OPTIONS = """<cc_config><options><dont_contact_ref_site>1</dont_contact_ref_site>
<report_results_immediately>1</report_results_immediately><ncpus>4</ncpus></options></cc_config>
"""
_PREFERENCES = """<global_preferences><suspend_cpu_usage>0</suspend_cpu_usage>
<run_if_user_active>1</run_if_user_active><run_on_batteries>1</run_on_batteries>
<disk_min_free_gb>0</disk_min_free_gb><disk_max_used_pct>100</disk_max_used_pct>
</global_preferences>
"""
_WRAPPER_JOB = """<job_desc><task><application>program</application><append_cmdline_args/>
<stdout_filename>stdout</stdout_filename></task></job_desc>
"""


class VolunteerProject(Sshd):
    """Call `install`, add the apps, then call `open`. The scientists are the volunteers too."""

    def __init__(self, built):
        for name in ("mariadbd", "boinc", "boinccmd"):
            assert shutil.which(name, path=PATH), f"{name} is not installed"
        super().__init__()
        self.root = self.folder / "project"
        self._built = Path(built)
        self._daemon_lines = ["feeder --sleep_interval 1", "transitioner --sleep_interval 1"]
        self._daemon_lines.append("file_deleter --sleep_interval 1")
        self._gui_ports = dict(zip(SCIENTISTS, (31416, 31417)))

    def install(self):
        for name in ("bin", "cgi-bin", "templates", "download", "upload", "keys", "tmp"):
            (self.root / name).mkdir(parents=True)
        for name in _PROGRAMS.split():
            shutil.copy(self._built / name, self.root / name)
        shutil.copy(ROOT / "conf/boinc/gridkit_hook", self.root / "bin")
        for key in ("code_sign", "upload"):
            self._tool("crypt_prog", "-genkey", 1024, f"keys/{key}_private", f"keys/{key}_public")
        write(self.root / "html/inc/dir_hier.inc", "")  # by which the staging tool knows a project
        write(self.root / "index.html", f"<scheduler>{_URL}cgi-bin/cgi</scheduler>\n")
        self._start_database()
        self.sql(f"INSERT INTO platform SET name = '{_PLATFORM}'")

    def _start_database(self):
        options = ["--no-defaults", f"--datadir={self.folder}/db", "--user=root"]
        options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        (self.folder / "db").mkdir()
        options += [f"--socket={self.folder}/db.socket", f"--pid-file={self.folder}/db.pid"]
        options += ["--bind-address=127.0.0.1", "--skip-grant-tables", "--sql-mode="]
        self.start("mariadbd", "mariadbd", *options)
        create = ["mariadb", "--no-defaults", "-h", "127.0.0.1", "-e", "CREATE DATABASE home"]
        self.wait_for(lambda: not self.run(*create, status=None).returncode)
        query = Project(str(self._built)).query
        tables = (query(f"SHOW CREATE TABLE `{name}`")[0][1] for (name,) in query("SHOW TABLES"))
        self.sql("SET foreign_key_checks = 0;" + ";".join(tables).replace("\\n", "\n"))

    def sql(self, text):
        client = ["mariadb", "--no-defaults", "-h", "127.0.0.1", "-N", "-B", "home"]
        return [row.split("\t") for row in self.run(*client, stdin=text).stdout.splitlines()]

    def _tool(self, name, *args):
        return self.run(f"bin/{name}", *args, cwd=self.root).stdout

    def add_app(self, name, program, validator, *, wrapped):
        """A signed version of a shell script, which runs bare or under BOINC's wrapper."""
        files = {"program": f"#!/bin/sh\n{program}\n".encode()}
        if wrapped:
            wrapper = (self.root / "bin/wrapper").read_bytes()
            files = {"wrapper": wrapper, "job.xml": _WRAPPER_JOB.encode(), **files}
        infos = refs = ""
        for known_as, data in files.items():
            stored = f"{name}_{known_as}"
            (self.root / "download" / stored).write_bytes(data)
            signature = self._tool(
                "crypt_prog", "-sign", f"download/{stored}", "keys/code_sign_private"
            )
            infos += f"""<file_info>\n<name>{stored}</name>\n<url>{_URL}download/{stored}</url>
                <executable/>\n<file_signature>\n{signature}</file_signature>
                <md5_cksum>{md5(data).hexdigest()}</md5_cksum>
                <nbytes>{len(data)}</nbytes>\n</file_info>\n"""
            role = f"<open_name>{known_as}</open_name>" if refs else "<main_program/>"
            refs += f"<file_ref>\n<file_name>{stored}</file_name>\n{role}\n</file_ref>\n"
        xml = f"{infos}<app_version>\n<app_name>{name}</app_name>\n"
        xml += f"<version_num>100</version_num>\n{refs}</app_version>\n"
        self.sql(f"""
            INSERT INTO app SET name = '{name}', user_friendly_name = '{name}', weight = 1;
            INSERT INTO app_version SET appid = last_insert_id(), version_num = 100,
                platformid = 1, xml_doc = '{xml}'""")
        assimilator = (ROOT / "conf/boinc/daemon.xml").read_text().split("cmd>")[1].strip("</")
        for line in (f"{validator} --app {name}", assimilator.replace("APP", name)):
            self._daemon_lines.append(f"{line} --sleep_interval 1")

    def open(self):
        """Start the project's daemons, its web server and the volunteers' clients."""
        daemons = (f"<daemon>\n<cmd>{line}</cmd>\n</daemon>" for line in self._daemon_lines)
        config = _CONFIG.format(url=_URL, root=self.root, daemons="\n".join(daemons))
        write(self.root / "config.xml", config)
        shutil.copy(ROOT / "tests/servers/boinc_web.py", self.root)
        self.run("chown", "-R", f"{ACCOUNT}:", self.root)
        # The feeder and the scheduler share memory, which ends with this IPC namespace.
        lines = "".join(f"../bin/{line} & " for line in self._daemon_lines)
        web = f"{PYTHON} boinc_web.py {_PORT} 2> web.log"
        line = f"cd project/tmp; {lines} cd ..; exec {web}"
        self.start("project", "unshare", "-i", *self._as(ACCOUNT), "sh", "-c", line)
        self.wait_for((self.root / "web.log").exists)
        for user in SCIENTISTS:
            self._start_client(user)

    def start_dispatcher(self):
        self.start("dispatcher", *self._as(ACCOUNT), "gk-dispatch")

    def _as(self, user):
        ids = (f"--re{kind}={self.users[user]}" for kind in ("uid", "gid"))
        return ["setpriv", *ids, "--clear-groups", "env", f"HOME={self.home(user)}"]

    def _start_client(self, user):
        key, home = md5(user.encode()).hexdigest(), self.home(user)
        self.sql(f"""INSERT INTO user SET name = '{user}', email_addr = '{user}@example.org',
                     authenticator = '{key}', cross_project_id = '{key}'""")
        account = f"<master_url>{_URL}</master_url>\n<authenticator>{key}</authenticator>"
        write(home / f"account_127.0.0.1_{_PORT}.xml", f"<account>\n{account}\n</account>\n")
        write(home / "cc_config.xml", _CLIENT_OPTIONS)
        write(home / "global_prefs_override.xml", _PREFERENCES)
        self.start(
            user,
            *self._as(user),
            "boinc",
            *("--dir", home, "--no_gpus", "--no_info_fetch", "--skip_cpu_benchmarks"),
            *("--allow_multiple_clients", "--gui_rpc_port", self._gui_ports[user]),
            "--no_priority_change",
        )

    def hurry(self):
        """Have each client call the scheduler now. One that got no work would wait for minutes."""
        for user, port in self._gui_ports.items():
            update = ["--host", f"127.0.0.1:{port}", "--project", _URL, "update"]
            self.run("boinccmd", *update, user=user, status=None)

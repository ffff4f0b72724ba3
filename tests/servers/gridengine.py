"""A real Grid Engine with one node and one queue, `grid`, in a namespace of its own.

Installing Debian's packages would bring in a mail server, so they are unpacked under .tools/ on
first use. They need libdb5.3, libhwloc15, libmunge2 and libtirpc3.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from servers.namespace import HOST, PATH, Namespace
from support import ROOT

_PACKAGES = [f"gridengine-{part}" for part in ("common", "client", "exec", "master")]
_UNPACKED = Path(os.environ.get("GRIDKIT_TOOLS") or ROOT / ".tools") / "gridengine"
_PARALLEL = """pe_name smp\nslots 99\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE
stop_proc_args NONE\nallocation_rule $pe_slots\ncontrol_slaves FALSE\njob_is_first_task TRUE
urgency_slots min\naccounting_summary FALSE\nqsort_args NONE\n"""


class GridEngine(Namespace):
    def __init__(self):
        super().__init__("dpkg")
        try:
            self._install()
            self._start()
        except BaseException:
            self.close()
            raise

    def change_queue(self, **settings):
        self._load("-Mq", _changed(self.run("qconf", "-sq", "grid").stdout, settings))

    def configure(self, **settings):
        """Change the cluster's own settings."""
        (self.folder / "global").write_text(_changed(self.run("qconf", "-sconf").stdout, settings))
        self.run("qconf", "-Mconf", self.folder / "global")

    def change_resources(self, *lines):
        """Each is a line of `qconf -sc`, for a new resource or one that is there."""
        rows = [*self.run("qconf", "-sc").stdout.splitlines(), *lines]
        self._load("-Mc", "".join({row.split()[0]: f"{row}\n" for row in rows}.values()))

    def submit(self, script, *options, user="alice"):
        """Run a job to its end. Returns its id; its output is in the user's ID.TASK.out."""
        words = ["qsub", "-terse", "-sync", "y", "-S", "/bin/sh", "-j", "y", *options]
        words += ["-o", "$JOB_ID.$TASK_ID.out"]
        return re.match(r"\d+", self.run(*words, user=user, stdin=f"{script}\n").stdout)[0]

    def _install(self):
        _unpack()
        root = self.folder / "sge"
        for name in ("default/common", "qmaster/job_scripts", "db", "execd", "bin", "utilbin"):
            (root / name).mkdir(parents=True)
        self.run("cp", "-a", _UNPACKED / "usr", self.folder)
        libraries, self._shared = self.folder / "usr/lib", self.folder / "usr/share/gridengine"
        # The spooling library's path is compiled in.
        self.run("mount", "-t", "overlay", "x", "-o", f"lowerdir={libraries}:/usr/lib", "/usr/lib")
        programs = "/usr/lib/gridengine"
        for link in ("bin/lx-amd64", "utilbin/lx-amd64"):
            (root / link).symlink_to(programs)
        (root / "util").symlink_to(self._shared / "util")
        self.environment.update(
            PATH=f"{programs}:{PATH}",
            LD_LIBRARY_PATH=programs,
            SGE_ROOT=str(root),
            SGE_CELL="default",
            SGE_ARCH="lx-amd64",
            SGE_QMASTER_PORT="16444",
            SGE_EXECD_PORT="16445",
            SGE_ND="1",
        )
        self._root = root

    def _start(self):
        root, common = self._root, self._root / "default/common"
        (common / "act_qmaster").write_text(f"{HOST}\n")
        (common / "host_aliases").write_text(f"{HOST} localhost\n")
        places = {"spooling_params": root / "db", "qmaster_spool_dir": root / "qmaster"}
        places.update(admin_user="none", binary_path=root / "bin")
        (common / "bootstrap").write_text(self._default("bootstrap", places))
        chosen = {"execd_spool_dir": root / "execd", "administrator_mail": "none"}
        chosen["reporting_params"] = "accounting=true reporting=false flush_time=00:00:01"
        (root / "configuration").write_text(self._default("configuration", chosen))
        self.run("spoolinit", "berkeleydb", "libspoolb", root / "db", "init")
        self.run("spooldefaults.bin", "configuration", root / "configuration")
        self.run("spooldefaults.bin", "complexes", root / "util/resources/centry")
        self.run("spooldefaults.bin", "usersets", root / "util/resources/usersets")
        self.run("spooldefaults.bin", "managers", "root")
        self.start("qmaster", "sge_qmaster")
        self.wait_for(lambda: not self.run("qconf", "-as", HOST, status=None).returncode)
        self.start("execd", "sge_execd")
        self._load("-Ap", _PARALLEL)
        queue = {"qname": "grid", "hostlist": HOST, "slots": 8, "load_thresholds": "NONE"}
        self._load("-Aq", _changed(self.run("qconf", "-sq").stdout, {**queue, "pe_list": "smp"}))
        prompt = {"schedule_interval": "0:0:1", "flush_submit_sec": 1, "flush_finish_sec": 1}
        self._load("-Msconf", _changed(self.run("qconf", "-ssconf").stdout, prompt))

    def _default(self, name, settings):
        return _changed((self._shared / f"default-{name}").read_text(), settings)

    def _load(self, option, text):
        (self.folder / "loaded").write_text(text)
        self.run("qconf", option, self.folder / "loaded")


def _changed(text, settings):
    text = text.replace("\\\n", "")
    for key, value in settings.items():
        text = re.sub(rf"(?m)^{key}\s.*", f"{key} {value}", text)
    return text


def _unpack():
    if _UNPACKED.exists():
        return
    _UNPACKED.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_UNPACKED.parent) as folder:
        download = ["apt-get", "download", "-qq", *_PACKAGES, "libjemalloc2"]
        subprocess.run(download, cwd=folder, check=True, timeout=600)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, f"{folder}/all"], check=True)
        os.rename(f"{folder}/all", _UNPACKED)

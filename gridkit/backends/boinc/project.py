"""Driving a BOINC project's tools and database, within what they can take. See gridkit-boinc(7).

The tools escape nothing, for SQL or for XML. Callers pass only text that needs no escaping.
"""

from __future__ import annotations

import hashlib
import os
import re
from functools import cached_property

from gridkit.backends.boinc.agent_folder import DATABASE, FOLDER
from gridkit.base.errors import BadInput, TryLater, printable
from gridkit.base.files import make_folder, remove_file
from gridkit.base.record import Record
from gridkit.base.unix import programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

    from gridkit.backends.activity import Wait

ENDING = "ending.json"

_QUERY_SECONDS = 60
_TOOL_SECONDS = 600
_COPY_CHUNK = 1 << 20
_SETTINGS = "db_name db_host db_user db_passwd download_dir upload_dir uldl_dir_fanout"
_WORKUNIT = re.compile(r"gk-([0-9a-f]{8})-[0-9a-z-]+-([0-9a-f]{12})-(\d+)")


class ProjectFault(TryLater):
    """The database or a tool has failed. That says nothing about any workunit."""


class WorkunitRow(Record):
    id: int
    sent: bool  # whether a volunteer has had a copy


class Ending(Record):
    """What the hook keeps of a workunit that BOINC has decided, beside its files."""

    error_mask: int = 0  # 0 if it has a valid result
    started: float = 0
    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory: float = 0  # bytes
    host: int = 0  # BOINC's number for the volunteer's computer
    status: int = 0  # of the valid copy, or else of the last that failed
    detail: str = ""  # what that copy and its client said last
    files: Mapping[str, str] = {}  # by the name that the app knows, the name that it is kept under


class Project:
    def __init__(self, root: str, wait: Wait | None = None) -> None:
        """`wait`, if given, is kept up to date with what this object is waiting for."""
        self.root = root
        self._wait = wait

    @cached_property
    def config(self) -> dict[str, str]:
        text = self.text("config.xml")
        config = {name: _unescaped(element(text, name)) for name in _SETTINGS.split()}
        if not config["db_name"] or not config["download_dir"]:
            raise ProjectFault(
                f"{printable(self.root)} is not a BOINC project: "
                "it has no config.xml with db_name and download_dir"
            )
        return config

    @cached_property
    def deletes_sums(self) -> bool:
        """Whether the project's file deleter removes an input's checksum file with it."""
        return bool(re.search(r"<cache_md5_info\s*(/>|>\s*1)", self.text("config.xml")))

    def text(self, relative: str) -> str:
        """One of the project's files, without comments; empty if there is none."""
        try:
            with open(f"{self.root}/{relative}", encoding="utf-8", errors="replace") as file:
                return re.sub(r"(?s)<!--.*?-->", "", file.read())
        except FileNotFoundError:
            return ""

    def inbox(self, site: str, batch: str) -> str:
        """The folder for a batch's endings. The hook drops them once it has been removed."""
        return f"{self.root}/{area(site)}/inbox/{batch}"

    def share_folder(self, path: str) -> None:
        """Create a folder that the project's group can write to, whatever the umask."""
        if path != self.root:
            self.share_folder(os.path.dirname(path))
            make_folder(path)
            found = os.stat(path)
            if found.st_uid == os.geteuid() and found.st_mode & 0o2070 != 0o2070:
                os.chown(path, -1, os.stat(self.root).st_gid)
                os.chmod(path, 0o2770)

    def inbox_of(self, workunit_name: str) -> str | None:
        """Where a workunit's ending goes, if it is named as gridkit's are."""
        found = _WORKUNIT.fullmatch(workunit_name)
        return f"{self.inbox(found[1], found[2])}/{found[3]}" if found else None

    def check(self, apps: Iterable[str]) -> None:
        """Raise BadInput unless work can be made for these apps."""
        try:
            known = [name for (name,) in self.query("SELECT name FROM app WHERE deprecated = 0")]
        except ProjectFault as fault:
            raise BadInput(str(fault)) from None
        for tool in ("create_work", "cancel_jobs", self._staging_tool()):
            if not os.access(f"{self.root}/bin/{tool}", os.X_OK):
                raise BadInput(f"{printable(self.root)} has no bin/{tool} that can be run")
        for app in apps:
            if app not in known:
                raise BadInput(f"the BOINC project has no app {app}; it has {', '.join(known)}")

    def query(self, sql: str) -> list[list[str]]:
        config = self.config
        host, _, port = config["db_host"].partition(":")
        options = {
            "host": host,
            "port": port,
            "user": config["db_user"],
            "password": config["db_passwd"],
            "database": config["db_name"],
        }
        path = os.environ.get("PATH", os.defpath)
        client = programs.find_program("mariadb", path) or programs.find_program("mysql", path)
        if not client:
            raise ProjectFault("BOINC's database needs the mariadb or mysql client on the PATH")
        # The password goes through a pipe, so that it is on no command line and on no disk.
        reading, writing = os.pipe()
        try:
            with open(writing, "w", encoding="utf-8") as file:
                file.write("[client]\nconnect-timeout=5\n")
                for name, value in options.items():
                    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
                    file.write(f'{name}="{escaped}"\n' if value else "")
            command = [client, f"--defaults-file=/dev/fd/{reading}", "-N", "-B"]
            rows = self._run(command, sql, _QUERY_SECONDS, reading, label=DATABASE)
        finally:
            os.close(reading)
        return [row.split("\t") for row in rows.splitlines()]

    def unsent(self, apps: Collection[str]) -> dict[str, int]:
        """Each app's unsent results, with those that the transitioner has yet to make."""
        sql = f"""
            SELECT name,
                (SELECT count(*) FROM result WHERE appid = app.id AND server_state <= 2)
              + (SELECT coalesce(sum(target_nresults), 0) FROM workunit
                 WHERE appid = app.id AND assimilate_state = 0 AND error_mask = 0
                 AND NOT EXISTS (SELECT 1 FROM result WHERE workunitid = workunit.id))
            FROM app WHERE name IN ({_listed(apps)})"""
        return {name: int(count) for name, count in self.query(sql)}

    def workunits(self, prefix: str, *, assimilated_too: bool = False) -> dict[str, WorkunitRow]:
        """The workunits whose names start with `prefix`, by name."""
        states = "0, 1, 2" if assimilated_too else "0, 1"
        sql = f"""
            SELECT workunit.name, workunit.id,
                EXISTS (SELECT 1 FROM result WHERE workunitid = workunit.id AND sent_time > 0)
            FROM app JOIN workunit ON appid = app.id
            WHERE assimilate_state IN ({states}) AND workunit.name LIKE '{prefix}%'"""
        return {
            name: WorkunitRow(id=int(key), sent=sent == "1") for name, key, sent in self.query(sql)
        }

    def is_undecided(self, prefix: str) -> bool:
        """Whether the transitioner may yet make a copy of a workunit with this name prefix."""
        sql = f"SELECT 1 FROM workunit WHERE name LIKE '{prefix}%' AND assimilate_state = 0 LIMIT 1"
        return bool(self.query(sql))

    def download_path(self, name: str) -> str:
        digest = hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()
        bucket = int(digest[1:8], 16) % int(self.config["uldl_dir_fanout"] or 1024)
        return os.path.join(self.root, self.config["download_dir"], f"{bucket:x}", name)

    def unstage(self, name: str) -> None:
        self.remove_sum(name)
        remove_file(self.download_path(name))

    def remove_sum(self, name: str) -> None:
        """Remove the checksum file that the staging tool wrote. Only create_work reads it."""
        self._note_wait()
        remove_file(f"{self.download_path(name)}.md5")

    def copy(self, source: str, target: str, check: Callable[[], None] = lambda: None) -> None:
        """Copy a file to or from the project, and call `check` before each part."""
        with open(source, "rb") as reading, open(target, "wb") as writing:
            while chunk := reading.read(_COPY_CHUNK):
                check()
                self._note_wait()
                writing.write(chunk)

    def stage(self, folder: str, lock: int) -> None:
        """Move a folder's files to where volunteers fetch them. The tool holds `lock` too."""
        self._run([f"bin/{self._staging_tool()}", folder], "", _TOOL_SECONDS, lock)

    def create(self, app: str, limits: Mapping[str, int], lines: Sequence[str], lock: int) -> None:
        """Run create_work. Its exit status does not tell which workunits it has made."""
        flags = [word for name, limit in limits.items() for word in (f"--{name}", str(limit))]
        command = ["bin/create_work", "--appname", app, *flags, "--stdin"]
        self._run(command, "".join(f"{line}\n" for line in lines), _TOOL_SECONDS, lock)

    def cancel(self, ids: Collection[int]) -> None:
        # The tool takes a range, whoever owns what is in it, so a range must have no gaps.
        wanted = set(ids)
        firsts = sorted(each for each in wanted if each - 1 not in wanted)
        lasts = sorted(each for each in wanted if each + 1 not in wanted)
        for first, last in zip(firsts, lasts):
            self._run(["bin/cancel_jobs", str(first), str(last)], "", _QUERY_SECONDS)

    def _staging_tool(self) -> str:
        native = os.path.exists(f"{self.root}/bin/stage_file_native")
        return "stage_file_native" if native else "stage_file"

    def _note_wait(self, label: str = "") -> None:
        if self._wait:
            self._wait.progress()
            self._wait.what = label or folder_label(self.root)

    def _run(
        self, command: Sequence[str], text: str, seconds: int, *inherited: int, label: str = ""
    ) -> str:
        tool = os.path.basename(command[0])
        self._note_wait(label or f"BOINC's {tool}")
        try:
            done = programs.run(
                command,
                {**os.environ, "BOINC_PROJECT_DIR": self.root},
                seconds,
                stdin=text.encode(),
                folder=self.root,
                descriptors=inherited,
                umask=0o002,  # the web server and the file deleter have accounts of their own
                most_bytes=1 << 30,  # a row for each of the site's workunits
            )
        except programs.ProgramFailed as error:
            raise ProjectFault(f"{tool} failed: {error.cause}") from None
        finally:
            self._note_wait()
        output = done.output.decode(errors="replace")
        if done.status:
            said = (done.errors or output).strip().splitlines() or [f"{done.status}"]
            raise ProjectFault(f"{tool} failed: {printable(said[-1][:300])}")
        return output


def folder_label(root: str) -> str:
    return f"{FOLDER} {printable(root)}"


def area(site: str) -> str:
    """The folder that a site has in the project."""
    return f"gridkit/{site}"


def prefix_of(site: str, *parts: str) -> str:
    """The start of a name gk-SITE-JOB-BATCH-INDEX. It has no underscore, a wildcard in LIKE."""
    return "-".join(("gk", site, *parts, ""))


def elements(xml: str, tag: str) -> list[str]:
    """The content of each element with this tag. BOINC's files are often not well-formed XML."""
    return [text.strip() for text in re.findall(rf"(?s)<{tag}>(.*?)</{tag}>", xml)]


def element(xml: str, tag: str) -> str:
    return next(iter(elements(xml, tag)), "")


def _unescaped(text: str) -> str:
    entities = {"lt": "<", "gt": ">", "quot": '"', "apos": "'", "amp": "&"}
    return re.sub(r"&(\w+);", lambda found: entities.get(found[1], found[0]), text)


def decoded(hexadecimal: str) -> str:
    return "" if hexadecimal == "NULL" else bytes.fromhex(hexadecimal).decode(errors="replace")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "NULL"

"""Driving a BOINC project's tools and database, within what they can take. See gridkit-boinc(7).

The tools escape nothing, for SQL or for XML. Callers pass only text that needs no escaping.
"""

from __future__ import annotations

import fnmatch
import hashlib
import os
import re
import shutil
import stat
import subprocess
from functools import cached_property

from gridkit.base.errors import BadInput, TryLater, printable
from gridkit.base.files import make_folder, remove_file, remove_tree, sync_all, write_atomically
from gridkit.base.record import Record
from gridkit.bundle import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping, Sequence

    from gridkit.bundle.records import Manifest, Task

ENDING = "ending.json"
WISHES = (records.CONTINUE, records.FINISHED)

_QUERY_SECONDS = 60
_TOOL_SECONDS = 600
_SETTINGS = "db_name db_host db_user db_passwd download_dir upload_dir uldl_dir_fanout"
_WORKUNIT = re.compile(r"gk-([0-9a-f]{8})-[0-9a-z-]+-([0-9a-f]{12})-(\d+)")
# What a template says beats create_work's flags, so these are left out of the app's own.
_OVERRIDING = r"file_ref|command_line|delay_bound|min_quorum|target_nresults|max_\w+_results"
# Printable ASCII, without what SQL, XML or one of BOINC's ways to split a line would act on.
_WORD = re.compile(r"""(?:(?![<>&'"\\])[!-~])+""")
_FILE_NAME = re.compile(rf"(?=.{{1,200}}\Z){_WORD.pattern}(?: +{_WORD.pattern})*")
_CLIENTS_OWN = re.compile(r"init_data\.xml|stderr\.txt|boinc_\w+", re.IGNORECASE)
# BOINC's programs overrun buffers of 100 words and 4,096 bytes.
_MOST_WORDS = 80
_LONGEST_LINE = 3800
_LONGEST_STAGED = 66
_LONGEST_UPLOADED = 90


class Unfit(Exception):
    """BOINC cannot run a workunit as it is. The message says why."""

    verdict = records.SHALLOW


class _Spoiled(Unfit):
    verdict = records.SPOILED


class ProjectFault(TryLater):
    """The database or a tool has failed. That says nothing about any workunit."""


class Workunit(Record):
    id: int
    sent: bool  # whether a volunteer has had a copy


class Ending(Record):
    """What the hook keeps of a workunit that BOINC has decided, beside its files."""

    error_mask: int  # 0 if it has a valid result
    started: float = 0
    seconds: float = 0
    status: int = 0  # of the valid copy, or else of the last that failed
    detail: str = ""  # what that copy and its client said last
    files: Mapping[str, str] = {}  # by the name that the app knows, the name that it is kept under


class Project:
    def __init__(self, root: str) -> None:
        self.root = root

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

    def text(self, relative: str) -> str:
        """One of the project's files, without comments; empty if there is none."""
        try:
            with open(f"{self.root}/{relative}", encoding="utf-8", errors="replace") as file:
                return re.sub(r"(?s)<!--.*?-->", "", file.read())
        except FileNotFoundError:
            return ""

    def inbox(self, site: str, batch: str) -> str:
        """Where the hook leaves a batch's endings, for as long as that folder exists."""
        return f"{self.root}/{area(site)}/inbox/{batch}"

    def share_folder(self, path: str) -> None:
        """Make one that the project's group can write to, whatever the umask."""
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
        client = shutil.which("mariadb") or shutil.which("mysql")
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
            rows = self._run(command, sql, _QUERY_SECONDS, reading)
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

    def workunits(self, prefix: str, *, assimilated_too: bool = False) -> dict[str, Workunit]:
        """By name, those whose names begin so."""
        states = "0, 1, 2" if assimilated_too else "0, 1"
        sql = f"""
            SELECT workunit.name, workunit.id,
                EXISTS (SELECT 1 FROM result WHERE workunitid = workunit.id AND sent_time > 0)
            FROM app JOIN workunit ON appid = app.id
            WHERE assimilate_state IN ({states}) AND workunit.name LIKE '{prefix}%'"""
        return {
            name: Workunit(id=int(key), sent=sent == "1") for name, key, sent in self.query(sql)
        }

    def is_undecided(self, prefix: str) -> bool:
        """Whether the transitioner may yet make a copy of a workunit whose name begins so."""
        sql = f"SELECT 1 FROM workunit WHERE name LIKE '{prefix}%' AND assimilate_state = 0 LIMIT 1"
        return bool(self.query(sql))

    def download_path(self, name: str) -> str:
        digest = hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()
        bucket = int(digest[1:8], 16) % int(self.config["uldl_dir_fanout"] or 1024)
        return os.path.join(self.root, self.config["download_dir"], f"{bucket:x}", name)

    def unstage(self, name: str) -> None:
        path = self.download_path(name)
        remove_file(f"{path}.md5")
        remove_file(path)

    def stage(self, folder: str, lock: int) -> None:
        """Move a folder's files to where volunteers fetch them. The tool holds `lock` too."""
        self._run([f"bin/{self._staging_tool()}", folder], "", _TOOL_SECONDS, lock)

    def create(self, app: str, limits: Mapping[str, int], lines: Sequence[str], lock: int) -> None:
        """Whether it fails or not, only the database knows which workunits it has made."""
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

    def _run(self, command: Sequence[str], text: str, seconds: int, *inherited: int) -> str:
        tool = os.path.basename(command[0])
        try:
            done = subprocess.run(
                command,
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=self.root,
                env={**os.environ, "BOINC_PROJECT_DIR": self.root},
                umask=0o002,  # the web server and the file deleter have accounts of their own
                pass_fds=inherited,
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ProjectFault(f"{tool} did not end within {seconds} seconds") from None
        except OSError as error:
            raise ProjectFault(f"{tool} cannot be run: {error.strerror}") from None
        if done.returncode:
            said = (done.stderr or done.stdout).strip().splitlines() or [f"{done.returncode}"]
            raise ProjectFault(f"{tool} failed: {printable(said[-1][:300])}")
        return done.stdout


class App:
    """An app's own templates, and those that are made from them for a workunit."""

    def __init__(self, project: Project, name: str) -> None:
        self.name = name
        text = project.text(f"templates/{name}_in")
        self._constant = [
            (info, ref)
            for info, ref in zip(elements(text, "file_info"), elements(text, "file_ref"))
            if "<physical_name>" in info
        ]
        self._settings = re.sub(rf"(?s)<({_OVERRIDING})>.*?</\1>", "", element(text, "workunit"))
        versions = project.query(f"""SELECT hex(xml_doc) FROM app_version JOIN app ON appid = app.id
                                     WHERE name = '{name}' AND app_version.deprecated = 0""")
        text = "".join((*(decoded(xml) for (xml,) in versions), *(r for _, r in self._constant)))
        self.own_files = {each.lower() for each in elements(text, "(?:open|file)_name")}
        text = project.text(f"templates/{name}_out")
        self._output_infos, self._result = elements(text, "file_info"), element(text, "result")
        self.lists_outputs = bool(text)
        self.outputs = elements(self._result, "open_name")
        self.most_outputs = _LONGEST_LINE // (len(project.config["upload_dir"]) + _LONGEST_UPLOADED)

    def input_template(self, inputs: Mapping[str, str], memory: int) -> str:
        """`inputs` has the staged name of each that is shared; the others are on the line."""
        files = self._constant + [
            (
                f"<physical_name>{staged}</physical_name><no_delete/>" if staged else "",
                f"<open_name>{name}</open_name><copy_file/>",
            )
            for name, staged in inputs.items()
        ]
        settings = _wrapped("rsc_memory_bound", [str(memory << 20)] if memory else [])
        refs = _wrapped("file_ref", [ref for _, ref in files])
        workunit = _wrapped("workunit", [f"{refs}{self._settings}\n{settings}"])
        return _wrapped("input_template", [_wrapped("file_info", [i for i, _ in files]) + workunit])

    def output_template(self, more: Sequence[str], inputs: Collection[str], most_bytes: int) -> str:
        """The app's own files come first, where its validator expects them."""
        infos, result = list(self._output_infos), self._result
        for name in set(self.outputs).intersection(inputs):
            # The client would otherwise take the input for the output's link.
            result = re.sub(rf"<open_name>\s*{re.escape(name)}\s*<", r"<copy_file/>\g<0>", result)
        for number, name in enumerate(more, 1000):
            infos.append(
                f"<name><OUTFILE_{number}/></name>\n<generated_locally/>\n<upload_when_present/>\n"
                f"<max_nbytes>{most_bytes}</max_nbytes>\n<url><UPLOAD_URL/></url>"
            )
            result += (
                f"\n<file_ref>\n<file_name><OUTFILE_{number}/></file_name>\n"
                f"<open_name>{name}</open_name>\n<copy_file/>\n<optional/>\n</file_ref>"
            )
        body = _wrapped("file_info", infos) + _wrapped("result", [result])
        return _wrapped("output_template", [body])


class Order:
    """A workunit in BOINC's terms. Raises Unfit rather than change anything."""

    def __init__(self, task: Task, input_folder: str, app: App) -> None:
        for what, asked in (
            ("a standard input", task.stdin not in ("", os.devnull)),
            ("a Deadline", task.deadline),
            ("a CpuLimit", task.cpu_limit),
            ("a proxy", "myproxy_server" in vars(task)),
            ("a shell for its Arguments", task.command[:2] == ["/bin/sh", "-c"]),
        ):
            if asked:
                raise Unfit(f"BOINC cannot give a workunit {what}")
        for word in task.command[1:]:
            if not _WORD.fullmatch(word):
                raise Unfit(f"BOINC cannot pass the argument {printable(word[:100])!r} as it is")
        self.arguments = " ".join(task.command[1:])
        sent = [f"{input_folder}/{path}" for path in task.inputs]
        self.inputs = {os.path.basename(path): path for path in (*sent, *task.carried)}
        self.outputs = _outputs_beyond(app, task)
        for name in (*self.inputs, *self.outputs):
            if not _FILE_NAME.fullmatch(name) or _CLIENTS_OWN.fullmatch(name):
                raise Unfit(f"BOINC cannot take a file named {printable(name[:100])!r}")
        self.shared = set()
        for name, path in self.inputs.items():
            mode = os.stat(path).st_mode if os.path.exists(path) else stat.S_IWUSR
            if stat.S_ISDIR(mode):
                raise Unfit(f"BOINC cannot take the folder {name} as an input")
            if name.lower() in app.own_files:
                raise Unfit(f"the input {name} would replace a file of BOINC's app {app.name}")
            if not mode & stat.S_IWUSR and path not in task.carried:
                self.shared.add(name)
        line = len(self.arguments) + (len(self.inputs) - len(self.shared)) * _LONGEST_STAGED
        if max(len(task.command) - 1, len(self.inputs)) > _MOST_WORDS or line > _LONGEST_LINE:
            raise Unfit("it has more arguments or inputs than BOINC can take")
        if len(self.outputs) + len(app.outputs) > app.most_outputs:
            raise Unfit(f"this BOINC project can pass on {app.most_outputs} outputs at most")


class Batch:
    """Workunits of one job, staged and created together."""

    def __init__(
        self, project: Project, site: str, job_id: str, name: str, manifest: Manifest
    ) -> None:
        self.prefix = prefix_of(site, job_id, name)
        self._project = project
        self._manifest = manifest
        self._job_prefix = prefix_of(site, job_id)
        self._relative = f"{area(site)}/jobs/{job_id}"
        self._folder = f"{project.root}/{self._relative}"
        self._lines: dict[str, dict[str, str]] = {}  # by app, and by workunit
        self._templates: dict[str, str] = {}  # the path for each text
        self._shared: dict[str, str] = {}  # the staged name for each path
        self._to_stage: list[str] = []

    def look_up(self) -> dict[str, Workunit]:
        return self._project.workunits(self.prefix, assimilated_too=True)

    def unstage(self, tasks: Iterable[Task]) -> None:
        """Remove the unshared inputs of workunits that do not exist. BOINC removes the others."""
        for task in tasks:
            for number in range(len(task.inputs) + len(task.carried)):
                self._project.unstage(f"{self.prefix}{task.index}-{number}")

    def add(self, task: Task, app: App, memory: int, most_bytes: int) -> None:
        order, name = Order(task, self._manifest.input_folder, app), f"{self.prefix}{task.index}"
        if not self._templates and not self._to_stage:
            remove_tree(f"{self._folder}/making")
            self._project.share_folder(f"{self._folder}/making/files")
        inputs, own = dict.fromkeys(order.inputs, ""), []
        for number, (known_as, path) in enumerate(order.inputs.items()):
            if known_as in order.shared:
                inputs[known_as] = self._share(path)
            else:
                own.append(f"{name}-{number}")
                self._copy(path, own[-1], stamped=path not in task.carried)
        templates = (
            self._template("making/", app.input_template(inputs, memory)),
            self._template("", app.output_template(order.outputs, inputs, most_bytes)),
        )
        arguments = f' --command_line "{order.arguments}"' if order.arguments else ""
        self._lines.setdefault(app.name, {})[name] = (
            f"--wu_name {name} --wu_template {templates[0]} --result_template {templates[1]}"
            f"{arguments} {' '.join(own)}"
        )

    def make(self, limits: Mapping[str, int], lock: int) -> tuple[dict[str, Workunit], str]:
        """Returns the workunits that exist afterwards, and what went wrong if some do not."""
        project, complaint = self._project, "create_work exited 0"
        try:
            self._stage(lock)
        except ProjectFault as fault:
            self._lines, complaint = {}, str(fault)
        live: dict[str, Workunit] = {}
        while True:  # rows commit a megabyte at a time, so go on while that adds any
            for app, lines in self._lines.items():
                try:
                    if rest := [line for name, line in lines.items() if name not in live]:
                        project.create(app, limits, rest, lock)
                except ProjectFault as fault:
                    complaint = str(fault)
            before, live = len(live), self.look_up()
            if len(live) <= before or all(
                live.keys() >= each.keys() for each in self._lines.values()
            ):
                remove_tree(f"{self._folder}/making")
                return live, complaint

    def _stage(self, lock: int) -> None:
        if self._templates:
            # The folder also has a mark for each shared input, by which it is removed in the end.
            templates = [f"{self._project.root}/{path}" for path in self._templates.values()]
            sync_all([*templates, self._folder])
        if self._to_stage:
            self._project.stage(f"{self._relative}/making/files", lock)
        paths = list(map(self._project.download_path, {*self._to_stage, *self._shared.values()}))
        if paths:
            buckets = set(map(os.path.dirname, paths))
            sums = [f"{path}.md5" for path in paths]
            sync_all([*paths, *sums, *buckets, os.path.dirname(min(buckets))])

    def _share(self, path: str) -> str:
        if path not in self._shared:
            name = self._job_prefix + hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            staged = self._project.download_path(name)
            # The tool writes the sum last.
            if not os.path.exists(f"{staged}.md5") or not os.path.getsize(f"{staged}.md5"):
                self._project.unstage(name)
                open(f"{self._folder}/{name}", "ab").close()
                self._copy(path, name, stamped=True)
            self._shared[path] = name
        return self._shared[path]

    def _copy(self, path: str, name: str, *, stamped: bool) -> None:
        known_as, target = os.path.basename(path), f"{self._folder}/making/files/{name}"
        if not os.path.exists(path) and not stamped:
            raise Unfit(f"the input {known_as} is missing")
        if stamped and not (
            os.path.exists(path) and os.path.getmtime(path) == self._manifest.input_stamp
        ):
            raise _Spoiled(f"the shared input {known_as} was changed")
        shutil.copyfile(path, target)
        os.chmod(target, 0o644)
        self._to_stage.append(name)

    def _template(self, folder: str, text: str) -> str:
        """An output template is read again for each copy, and its path has 63 letters at most."""
        if text not in self._templates:
            path = f"{self._relative}/{folder}{hashlib.sha256(text.encode()).hexdigest()[:16]}"
            whole = f"{self._project.root}/{path}"
            if self._project.text(path) != text:
                write_atomically(whole, text.encode(), durable=False)
            os.chmod(whole, 0o660)
            self._templates[text] = path
        return self._templates[text]


def _outputs_beyond(app: App, task: Task) -> list[str]:
    """BOINC must be told each file's name, so a pattern can only pick among the app's own."""
    names = ["stdout"] if task.stdout != os.devnull else []
    for pattern in task.outputs:
        if "$" in pattern:
            raise Unfit(f"BOINC cannot expand the output's name {printable(pattern)}")
        if not re.search(r"[*?[]", pattern):
            names.append(pattern)
        elif not (matching(pattern, app.outputs) or (pattern == "*" and app.lists_outputs)):
            raise Unfit(
                f"{printable(pattern)} matches no output in BOINC's templates/{app.name}_out; "
                "name the files in OutputSandbox"
            )
    names += [f".{wish}" for wish in WISHES if task.in_waves]
    return [name for name in dict.fromkeys(names) if name not in app.outputs]


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """As a glob would choose among files with these names."""
    if pattern in names:
        return [pattern]
    return [
        name
        for name in sorted(fnmatch.filter(names, pattern))
        if name.count("/") == pattern.count("/") and (name[0] != "." or pattern[0] == ".")
    ]


def area(site: str) -> str:
    """The folder that a site has in the project."""
    return f"gridkit/{site}"


def prefix_of(site: str, *parts: str) -> str:
    """A workunit is gk-SITE-JOB-BATCH-INDEX, with no underscore, which LIKE would misread."""
    return "-".join(("gk", site, *parts, ""))


def elements(xml: str, tag: str) -> list[str]:
    """What is inside each such element. BOINC's files are often not well-formed XML."""
    return [text.strip() for text in re.findall(rf"(?s)<{tag}>(.*?)</{tag}>", xml)]


def element(xml: str, tag: str) -> str:
    return next(iter(elements(xml, tag)), "")


def _wrapped(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>\n{text}\n</{tag}>\n" for text in texts)


def _unescaped(text: str) -> str:
    entities = {"lt": "<", "gt": ">", "quot": '"', "apos": "'", "amp": "&"}
    return re.sub(r"&(\w+);", lambda found: entities.get(found[1], found[0]), text)


def decoded(hexadecimal: str) -> str:
    return "" if hexadecimal == "NULL" else bytes.fromhex(hexadecimal).decode(errors="replace")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "NULL"

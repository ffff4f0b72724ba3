"""A BOINC app's input and output templates, and those that are made from them."""

from __future__ import annotations

import math
import os
import re

from gridkit.backends.boinc.project import decoded, element, elements
from gridkit.backends.boinc.spec import LONGEST_LINE, REQUEST_FILES, AppRules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from gridkit.backends.boinc.project import Project
    from gridkit.backends.boinc.spec import WorkunitSpec

_LONGEST_UPLOADED = 90
# What a template says beats create_work's flags, so these are left out of the app's own.
_OVERRIDING = (
    r"file_ref|command_line|delay_bound|min_quorum|target_nresults|max_\w+_results|rsc_disk_bound"
)
_DEFAULT_DISK_BOUND = 10**9  # create_work's
_DISK_STEP = 10**7  # so that workunits with inputs of like sizes share a template
# These take any number of files, and missing ones that are optional.
_GENERAL_VALIDATORS = tuple(f"sample_{each}_validator" for each in ("bitwise", "trivial", "substr"))


class App:
    """An app's own templates, and those that are made from them for a workunit."""

    def __init__(self, project: Project, name: str, add_outputs: bool | None = None) -> None:
        self.name = name
        text = project.text(f"templates/{name}_in")
        self._constant = [
            (info, ref)
            for info, ref in zip(elements(text, "file_info"), elements(text, "file_ref"))
            if "<physical_name>" in info
        ]
        self._settings = re.sub(rf"(?s)<({_OVERRIDING})>.*?</\1>", "", element(text, "workunit"))
        self._disk_bound = _number(element(text, "rsc_disk_bound")) or _DEFAULT_DISK_BOUND
        versions = project.query(f"""SELECT hex(xml_doc) FROM app_version JOIN app ON appid = app.id
                                     WHERE name = '{name}' AND app_version.deprecated = 0""")
        text = "".join((*(decoded(xml) for (xml,) in versions), *(r for _, r in self._constant)))
        own_files = {each.lower() for each in elements(text, "(?:open|file)_name")}
        text = project.text(f"templates/{name}_out")
        self._output_infos, self._result = elements(text, "file_info"), element(text, "result")
        if add_outputs is None:
            add_outputs = not (self._output_infos and _has_own_validator(project, name))
        self.rules = AppRules(
            name=name,
            own_files=sorted(own_files),
            outputs=elements(self._result, "open_name"),
            lists_outputs=bool(text),
            most_outputs=LONGEST_LINE // (len(project.config["upload_dir"]) + _LONGEST_UPLOADED),
            takes_more_outputs=add_outputs,
        )

    def disk_bound(self, spec: WorkunitSpec, most_bytes: int) -> int:
        """The app's own, and room for what gridkit adds: the client counts the inputs' copies."""
        added = spec.input_bytes + most_bytes * len(set(spec.outputs).difference(REQUEST_FILES))
        return self._disk_bound + math.ceil(added / _DISK_STEP) * _DISK_STEP

    def input_template(self, inputs: Mapping[str, str], memory: int, disk: int) -> str:
        """A workunit's input template. `inputs` maps names to staged names, empty if unshared."""
        files = self._constant + [
            (
                f"<physical_name>{staged}</physical_name><no_delete/>" if staged else "",
                f"<open_name>{name}</open_name><copy_file/>",
            )
            for name, staged in inputs.items()
        ]
        settings = _wrapped("rsc_memory_bound", [str(memory << 20)] if memory else [])
        settings += _wrapped("rsc_disk_bound", [str(disk)])
        refs = _wrapped("file_ref", [ref for _, ref in files])
        workunit = _wrapped("workunit", [f"{refs}{self._settings}\n{settings}"])
        return _wrapped("input_template", [_wrapped("file_info", [i for i, _ in files]) + workunit])

    def output_template(self, spec: WorkunitSpec, most_bytes: int) -> str:
        """A workunit's output template. The app's files come first, as its validator expects."""
        infos, result = list(self._output_infos), self._result
        for name in set(self.rules.outputs).intersection(spec.inputs):
            # The client would otherwise take the input for the output's link.
            result = re.sub(rf"<open_name>\s*{re.escape(name)}\s*<", r"<copy_file/>\g<0>", result)
        for number, name in enumerate(spec.outputs, 1000):
            unchecked = "<no_validate/>\n" if name == "stdout" and spec.stdout_is_log else ""
            infos.append(
                f"<name><OUTFILE_{number}/></name>\n<generated_locally/>\n<upload_when_present/>\n"
                f"<max_nbytes>{most_bytes}</max_nbytes>\n<url><UPLOAD_URL/></url>"
            )
            result += (
                f"\n<file_ref>\n<file_name><OUTFILE_{number}/></file_name>\n"
                f"<open_name>{name}</open_name>\n<copy_file/>\n<optional/>\n{unchecked}</file_ref>"
            )
        body = _wrapped("file_info", infos) + _wrapped("result", [result])
        return _wrapped("output_template", [body])


def _has_own_validator(project: Project, app: str) -> bool:
    """Whether config.xml gives the app a validator that may take its files by their places."""
    for daemon in elements(project.text("config.xml"), "daemon"):
        program, *words = element(daemon, "cmd").split() or [""]
        program = os.path.basename(program)
        serves_app = any(a.lstrip("-") == "app" and b == app for a, b in zip(words, words[1:]))
        is_own = "valid" in program.lower() and program not in _GENERAL_VALIDATORS
        if serves_app and is_own and element(daemon, "disabled") != "1":
            return True
    return False


def _number(text: str) -> int:
    try:
        return int(float(text))
    except (ValueError, OverflowError):
        return 0


def _wrapped(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>\n{text}\n</{tag}>\n" for text in texts)

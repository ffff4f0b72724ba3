"""A BOINC app's input and output templates, and those that are made from them."""

from __future__ import annotations

import re

from gridkit.backends.boinc.project import decoded, element, elements
from gridkit.backends.boinc.spec import LONGEST_LINE, AppRules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping, Sequence

    from gridkit.backends.boinc.project import Project

_LONGEST_UPLOADED = 90
# What a template says beats create_work's flags, so these are left out of the app's own.
_OVERRIDING = r"file_ref|command_line|delay_bound|min_quorum|target_nresults|max_\w+_results"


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
        own_files = {each.lower() for each in elements(text, "(?:open|file)_name")}
        text = project.text(f"templates/{name}_out")
        self._output_infos, self._result = elements(text, "file_info"), element(text, "result")
        self.rules = AppRules(
            name=name,
            own_files=sorted(own_files),
            outputs=elements(self._result, "open_name"),
            lists_outputs=bool(text),
            most_outputs=LONGEST_LINE // (len(project.config["upload_dir"]) + _LONGEST_UPLOADED),
        )

    def input_template(self, inputs: Mapping[str, str], memory: int) -> str:
        """A workunit's input template. `inputs` maps names to staged names, empty if unshared."""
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
        """A workunit's output template. The app's files come first, as its validator expects."""
        infos, result = list(self._output_infos), self._result
        for name in set(self.rules.outputs).intersection(inputs):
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


def _wrapped(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>\n{text}\n</{tag}>\n" for text in texts)

"""The manual names all that there is, and its examples are true."""

import os
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from parsers import COMMANDS, options_of, parsers
from sites import script
from support import HANG_SECONDS, ROOT, without_delay_notices

from gridkit.backends.batch.backend import BatchBackend
from gridkit.backends.registry import KINDS, VARIANTS, backend_class, public_kind
from gridkit.flow import configuration
from gridkit.jobs.reading import jobfile
from gridkit.node import settings as node_settings
from gridkit.node import validation
from gridkit.node.proxy import settings as proxy_settings
from gridkit.shell.verbs.table import VERBS

PAGES = {path.name: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("man/*"))}
SETTINGS = {
    "gridkit.conf.5": configuration.SCHEMA,
    "gridkit-node.conf.5": node_settings._SCHEMA,
    "gridkit-proxy.conf.5": proxy_settings._SCHEMA,
    "gridkit-needs.5": {"tag *": validation._NEEDS},
    "gridkit-job.5": {"": jobfile._KEYS},
}
ESCAPES = {r"\e": "\\", r"\&": "", r"\-": "-", r"\(dq": '"', r"\(aq": "'", r"\(ga": "`"}
NETWORK_CLIENTS = ("ssh", "scp", "ldapsearch", "myproxy-logon", "curl", "sbatch", "mail")
NEXT_COMMAND = "\x1e"


def page_of(command):
    text = PAGES.get(f"{command}.1") or PAGES.get(f"{command}.8")
    assert text, f"{command} has no page"
    return text


def options_in(text):
    macros = "\n".join(re.findall(r"(?m)^\..*", text))
    return {f"-{flag}" for flag in re.findall(r"\bFl (\S+)", macros)}


def terms_in(text):
    """The words that a page marks up, which is more than using them in a sentence."""
    marked = re.findall(r"(?m)^\.(?:It|Cm|Li|Ql|Ic|Ss|Op|Oo|Va|Sy) (.*)", text)
    return set(re.findall(r"[\w-]+", " ".join(marked)))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_and_subcommand_is_in_its_page(command):
    text = page_of(command)
    documented = options_in(text) | terms_in(text) | {"-h", "--help", "--version"}
    if command.startswith("edg-job-"):
        documented |= options_in(page_of("edg-job-submit").split(".Ss Common options")[1])
    missing = [
        " ".join([*verbs, word])
        for verbs, parser in parsers(command).items()
        for word in (*verbs[-1:], *options_of(parser))
        if word not in documented and not is_a_back_ends(command, verbs, word)
    ]
    assert missing == []


def is_a_back_ends(command, verbs, option):
    """Such an option may be in that back end's own page, or in that of all batch systems."""
    if (command, *verbs[:1]) != ("gk-admin", "ce"):
        return False
    return any(
        option in options_in(PAGES.get(f"gridkit-{page}.7", ""))
        for kind in (*KINDS, *VARIANTS)
        for page in (
            public_kind(kind),
            *["cluster"] * issubclass(backend_class(kind), BatchBackend),
        )
        if option[2:].replace("-", "_")
        in {each.name.replace("-", "_") for each in backend_class(kind).OPTIONS}
    )


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_of_the_shell_is_in_its_page(verb):
    item = "".join(re.findall(rf"(?m)^\.It (?:.* )?Cm {verb}(?: .*)?$", page_of("gk-shell")))
    assert item, f"gk-shell(1) does not list {verb}"
    if verb == "check":  # the page says "as submit"
        item += re.search(r"\.It Cm submit .*", page_of("gk-shell"))[0].replace(".It", "")
    assert set(re.findall(r"--[\w-]+", VERBS[verb].usage)) <= options_in(item)


@pytest.mark.parametrize("page", SETTINGS)
def test_every_section_and_key_is_in_its_page(page):
    schema = SETTINGS[page]
    names = {name for section, keys in schema.items() for name in (*section.split(), *keys)}
    assert sorted(names - {"*"} - terms_in(PAGES[page])) == []


def test_every_reference_to_our_own_pages_resolves():
    ours = r"(?:gk-|edg-job-|icivis_|gridkit|classad|jdl|jobfeatures|machinefeatures)[\w.-]*"
    texts = dict(PAGES)
    for pattern in ("README.md", "gridkit/**/*.py", "conf/**/*"):
        files = (path for path in ROOT.glob(pattern) if path.is_file() and path.suffix != ".pyc")
        texts.update({str(path): path.read_text(encoding="utf-8") for path in files})
    broken = [
        f"{source}: {name}({section})"
        for source, text in texts.items()
        for form in (rf"\bXr ({ours}) (\d)", rf"(?<![\w.-])({ours})\(([1578])\)")
        for name, section in re.findall(form, text)
        if f"{name}.{section}" not in PAGES
    ]
    assert not broken, "\n".join(broken)


def examples(text):
    """Each command that follows a `$ `, with the lines shown after it."""
    found = []
    for block in re.findall(r"(?ms)^\.Bd -literal[^\n]*\n(\$ .*?)^\.Ed", text):
        plain = re.sub(r"\\(?:\(..|.)", lambda escape: ESCAPES[escape[0]], block)
        for example in re.split(r"(?m)^\$ ", plain)[1:]:
            found.append(re.fullmatch(r"((?:.*[|\\]\n)*.*)\n((?s:.*))", example).groups())
    return found


def transcript(page, folder, programs):
    """What one shell prints for each of a page's examples."""
    lines = []
    for command, shown in examples(PAGES[page]):
        if named := re.fullmatch(r"cat ([\w./-]+)", command):
            lines.append(f"[ -e {named[1]} ] || printf %s {shlex.quote(shown)} > {named[1]}")
        lines += [command, f"printf '{NEXT_COMMAND}'"]
    (folder / "work").mkdir()
    with subprocess.Popen(
        ["sh", "-c", "\n".join(lines)],
        cwd=folder / "work",
        env={"HOME": str(folder), "PATH": f"{ROOT}/bin:{programs}:{os.defpath}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    ) as shell:
        try:
            printed = shell.communicate(timeout=HANG_SECONDS)[0]
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    return list(map(without_delay_notices, printed.split(NEXT_COMMAND)))


@pytest.fixture(scope="module")
def transcripts(request, tmp_path_factory):
    """The chosen pages run a few at a time, since they mostly wait."""
    programs = tmp_path_factory.mktemp("programs")
    (programs / "python3").symlink_to(sys.executable)
    for client in NETWORK_CLIENTS:
        script(programs / client, f"echo 'an example with a prompt may not run {client}'; exit 1")
    chosen = [item for item in request.session.items if "transcripts" in item.fixturenames]
    with ThreadPoolExecutor(4) as pool:
        yield {
            page: pool.submit(transcript, page, tmp_path_factory.mktemp("page"), programs)
            for page in (item.callspec.params["page"] for item in chosen)
        }


@pytest.mark.parametrize("page", [page for page in PAGES if "\n$ " in PAGES[page]])
def test_the_examples_print_what_they_show(page, transcripts):
    shown = examples(PAGES[page])
    assert len(shown) == PAGES[page].count("\n$ "), "a block with prompts must start with one"
    printed = zip((command for command, _ in shown), transcripts[page].result())
    assert "".join(f"$ {command}\n{output}" for command, output in printed) == "".join(
        f"$ {command}\n{output}" for command, output in shown
    )

"""Building gridkit from a copy of the checkout, and checking what has been installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT

_TOP_LEVEL = "bin gridkit conf man tests Makefile setup.py MANIFEST.in README.md CHANGELOG.md"
_COMPILES_NOTHING = """
import sys
from importlib.machinery import SourceFileLoader
def refuse(_, text, path, *__, **___):
    assert "/gridkit/" not in path, f"{path} has no valid bytecode"
    return compile(text, path, "exec")
SourceFileLoader.source_to_code = refuse
sys.argv = sys.argv[1:]
with open(sys.argv[0]) as file: exec(file.read(), {"__file__": sys.argv[0]})
"""


def call(*words, status=0, stdin="", **options):
    """Its standard output, or with another `status` its standard error."""
    done = subprocess.run(
        list(map(str, words)),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
        **options,
    )
    assert done.returncode == status, f"{words}: exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stderr if status else done.stdout


def copy_of_the_source(folder):
    """A git repository in which nothing is ignored, so that any litter shows."""
    source = folder / "source"
    source.mkdir()
    for name in _TOP_LEVEL.split():
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in ("init", "add --force .", "commit --no-gpg-sign -m copy"):
        call(*git, *step.split())
    return source


def litter(source):
    return call("git", "-C", source, "status", "--porcelain", "--ignored").splitlines()


def make(source, *words):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    return call("make", "-C", source, f"PYTHON={sys.executable}", *words, env=environment)


def check_installation(prefix, python):
    """Run the main job with the commands and the example under a prefix, in the current folder."""
    for command in ROOT.glob("bin/*"):
        installed = prefix / "bin" / command.name
        assert os.access(installed, os.X_OK)
        # With -I, as sshd and sudo start them, and before any has run and written bytecode.
        said = call(python, "-I", "-c", _COMPILES_NOTHING, installed, "--version")
        assert said.startswith("gridkit ")
    example = prefix / "share/gridkit/examples/primes/primes.jdl"
    folder = call(prefix / "bin/gk-run", example).strip()
    assert sum(int(path.read_text()) for path in Path(folder).glob("*/stdout")) == 5_761_455
    assert (prefix / "share/man/man1/gk-run.1").is_file()
    for folder in (prefix, prefix / "lib", prefix / "share"):
        (folder / "argparse.py").write_text("raise SystemExit('not the standard library')")
    assert call(prefix / "bin/gk-classad", "6 * 7") == "42\n"


def blocks_of(page):
    """The displayed commands of a manual page."""
    text = (ROOT / "man" / page).read_text().replace("\\e", "\\")
    return re.findall(r"(?ms)^\.Bd [^\n]*\n(.*?)^\.Ed", text)

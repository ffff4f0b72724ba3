"""An installation of the released version, which a test can upgrade in place to today's code."""

import compileall
import subprocess
from functools import cache

import pytest
from support import ROOT, copy_code, run_command

COMMIT = "ab7378e"
_PARTS = ("bin", "gridkit")


@cache
def _unpacked(parent):
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    if not (ROOT / ".git").exists():
        pytest.skip("the released version comes from git's history, and this is no clone")
    archive = subprocess.run([*git, "archive", COMMIT, *_PARTS], capture_output=True, check=False)
    assert not archive.returncode, f"a shallow clone needs git fetch --unshallow: {archive.stderr}"
    folder = parent / "released"
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder / "gridkit", quiet=1)
    return folder


class Installation:
    """Its commands are the released version's until `upgrade`, and today's after."""

    def __init__(self, tmp_path_factory):
        self.folder = tmp_path_factory.mktemp("installed")
        self._install(_unpacked(tmp_path_factory.getbasetemp()))

    def run(self, name, *args, **options):
        return run_command(self.folder / "bin" / name, *args, **options)

    def upgrade(self):
        """As a package does it: whatever still runs finds new modules under the old paths."""
        self._install(ROOT)

    def _install(self, source):
        for part in _PARTS:
            copy_code(source / part, self.folder / "new")
            if (self.folder / part).exists():
                (self.folder / part).rename(self.folder / f"{part}.old")
            (self.folder / "new").rename(self.folder / part)

"""Divide a build root among the RPMs: `rpm_files.py ROOT` writes a NAME.files list for each."""

from __future__ import annotations

import os
import re
import sys
from fnmatch import fnmatch
from pathlib import Path

from layout import COMPLETIONS, LIBRARY, SHARE, SOURCE, sources

# What no rule names is the server's, which needs the other three.
COMMANDS = {
    "common": "gk-classad",
    "node": "gk-*features gk-timeleft gk-scratch gk-node-check gk-proxy-renew gk-brokerinfo"
    " gk-runner",
    "client": "edg-* icivis_* gk-submit gk-run gk-match gk-status gk-wait gk-output gk-log gk-queue"
    " gk-hold gk-release gk-priority gk-retry gk-cancel gk-erase gk-report gk-stats"
    " gk-info gk-tail",
}
MODULES = {
    "common": "__init__ cli/__init__ base/* classad/* storage/* bundle/*",
    "node": "node/*",
    "client": "jobs/* broker/* client/* render/*",
}
OTHER_FILES = {
    "common": f"/usr/share/man/man[57]/* /usr/{SHARE}/completion.bash",
    "node": f"/etc/gridkit/* /etc/profile.d/* /usr/{SHARE}/node/*"
    " */gridkit-node* */gridkit-machinefeatures.*",
    "client": f"/usr/{SHARE}/examples/*",
}

_OUR_FOLDERS = ("/etc/gridkit", f"/usr/{SHARE}")


def by_rule(rules: dict[str, str], name: str) -> str:
    for package, patterns in rules.items():
        if any(fnmatch(name, pattern) for pattern in patterns.split()):
            return package
    return "server"


def sharing(packages: set[str]) -> str:
    """The package for something that all of these need."""
    lesser = packages - {"server"} or {"server"}
    return lesser.pop() if len(lesser) == 1 else "common"


def cli_packages() -> dict[str, set[str]]:
    """For each module of gridkit.cli, the packages whose commands import it."""
    users: dict[str, set[str]] = {}

    def follow(source: Path, package: str) -> None:
        text = source.read_text(encoding="utf-8")
        for name in re.findall(r"from gridkit\.(cli\.[\w.]+) import", text):
            module = name.replace(".", "/")
            above = (
                f"{each}/__init__" for each in (Path(module), *list(Path(module).parents)[:-2])
            )
            for part in (module, *above):
                path = SOURCE / f"gridkit/{part}.py"
                if path.exists() and package not in users.setdefault(part, set()):
                    users[part].add(package)
                    follow(path, package)

    for command in sources("bin/*"):
        follow(SOURCE / command, by_rule(COMMANDS, os.path.basename(command)))
    return users


def package_of(path: str, cli: dict[str, set[str]]) -> str:
    folder, name = os.path.split(path)
    stem = name.partition(".")[0]
    if folder in ("/usr/bin", f"/usr/{COMPLETIONS}", "/usr/share/man/man1", "/usr/share/man/man8"):
        return by_rule(COMMANDS, stem)
    if path.startswith(library := f"/usr/{LIBRARY}/gridkit/"):
        module = f"{folder.removesuffix('/__pycache__')}/{stem}".removeprefix(library)
        return sharing(cli[module]) if module in cli else by_rule(MODULES, module)
    return by_rule(OTHER_FILES, path)


def main(root: str) -> None:
    cli = cli_packages()
    lines: dict[str, list[str]] = {}
    folders: dict[str, set[str]] = {}
    for folder, _, names in os.walk(root):
        for path in (f"{folder.removeprefix(root)}/{name}" for name in names):
            package = package_of(path, cli)
            mark = "%config(noreplace) " if path.startswith("/etc/") else ""
            lines.setdefault(package, []).append(mark + path)
            for parent in map(str, Path(path).parents):
                if parent.startswith(_OUR_FOLDERS):
                    folders.setdefault(parent, set()).add(package)
    for folder, packages in folders.items():
        lines[sharing(packages)].append(f"%dir {folder}")
    for package, listed in lines.items():
        text = "".join(f"{line}\n" for line in sorted(listed))
        Path(f"{package}.files").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

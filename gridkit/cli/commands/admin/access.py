"""gk-admin authorized-keys and reopen: who can log in to the minishell."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys

from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.base.text import read_text
from gridkit.base.unix.processes import sibling_command
from gridkit.cli.arguments import Parser
from gridkit.cli.commands.admin import audit
from gridkit.cli.commands.admin.common import show
from gridkit.cli.entry import say
from gridkit.flow.site import Site
from gridkit.shell import keys
from gridkit.state.layout import Layout
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.flow.admin.check import Finding
    from gridkit.state.store import Store

_INSTALLED_IN = "authorized_keys"
_INSTALLED_FOR = "home in authorized_keys"  # goes stale on a restore or a move


def main(subject: str, argv: list[str]) -> int:
    (_reopen if subject == "reopen" else _authorized_keys)(subject, argv)
    return EXIT_OK


def rights_of(store: Store, scientist: registry.Scientist) -> dict[str, object]:
    return {
        "subprojects": registry.granted(store, scientist.nick),
        "vos": scientist.vos.split(),
        "keys": [key.fingerprint for key in registry.keys(store, scientist.nick)],
    }


def update_installed_keys(store: Store) -> bool:
    """Rewrite the site's block in authorized_keys. Returns whether the site has one.

    A copy of a site leaves the file alone until it is reopened and has a block of its own.
    """
    path, home = registry.site_value(store, _INSTALLED_IN), store.layout.home
    is_ours = os.path.realpath(
        registry.site_value(store, _INSTALLED_FOR) or home
    ) == os.path.realpath(home)
    if path and is_ours and not registry.is_closed_to_scientists(store):
        keys.install(path, home, registry.keys(store), sibling_command("gk-shell"))
    return bool(path) and is_ours


def _reopen(subject: str, argv: list[str]) -> None:
    parser = Parser(f"gk-admin {subject}", "Show who a restored backup would let in.")
    parser.add_argument("--confirm", metavar="CODE", help="let them in; the list gives the code")
    confirmed = parser.parse_args(argv).confirm
    store = Site().store
    if not registry.is_closed_to_scientists(store):
        say("this site is not closed")
        return
    with store:
        admitted = [
            {"nick": each.nick, "account": each.account, **rights_of(store, each)}
            for each in registry.every(store, registry.Scientist)
        ]
        # The code is a digest of the list, so what is confirmed is what was seen.
        code = hashlib.sha256(json.dumps(admitted).encode()).hexdigest()[:8]
        if confirmed == code:
            registry.open_to_scientists(store)
            is_installed = update_installed_keys(store)
        elif confirmed is not None:
            raise BadInput("that is not the code of today's list, which gk-admin reopen shows")
    if confirmed:
        if not is_installed:
            say("sshd may not know the keys until you run: gk-admin authorized-keys --install")
        audit.effects.extend(f"let in {each['nick']}" for each in admitted)
    else:
        show(admitted, as_json=False)
        sys.stdout.flush()
        say("first remove the scientists, keys and grants that have gone since the backup")
        say(f"to let in those listed, run: gk-admin reopen --confirm {code}")


def _authorized_keys(subject: str, argv: list[str]) -> None:
    parser = Parser(f"gk-admin {subject}", "Print the scientists' lines for authorized_keys.")
    parser.add_argument(
        "--install",
        metavar="FILE",
        nargs="?",
        const="~/.ssh/authorized_keys",
        help="keep them in this file from now on (~/.ssh/authorized_keys)",
    )
    path = parser.parse_args(argv).install
    store, shell = Site().store, sibling_command("gk-shell")
    if not path:
        sys.stdout.writelines(
            f"{line}\n"
            for line in keys.authorized_lines(registry.keys(store), store.layout.home, shell)
        )
        return
    path = os.path.abspath(os.path.expanduser(path))
    with store:
        former = registry.site_value(store, _INSTALLED_FOR)
        if former and os.path.exists(Layout(former).store):
            former = None  # a backup that is being tried out must not take the site's keys
        keys.install(path, store.layout.home, registry.keys(store), shell, former)
        registry.set_site_value(store, _INSTALLED_IN, path)
        registry.set_site_value(store, _INSTALLED_FOR, store.layout.home)


def check_access(site: Site) -> Iterator[Finding]:
    from gridkit.flow.admin.check import FAULT, WARNING

    store = site.store
    path = registry.site_value(store, _INSTALLED_IN)
    if registry.is_closed_to_scientists(store):
        yield WARNING, "this is a backup, and lets no scientist in; see gk-admin reopen"
    if not registry.keys(store):
        return
    if not path:
        yield WARNING, "sshd may not know the keys; run gk-admin authorized-keys --install"
        return
    present = read_text(path, 1 << 30) if os.path.exists(path) else ""
    former = registry.site_value(store, _INSTALLED_FOR)
    if former and os.path.realpath(former) != os.path.realpath(store.layout.home):
        advice = f"once that folder is gone, run gk-admin authorized-keys --install {path}"
        yield FAULT, f"{path} leads to {former}; {advice}"
    for key in registry.keys(store):
        if not re.search(rf"(?m)^restrict,command=.* {key.nick}\" {re.escape(key.line)}", present):
            yield FAULT, f"{path} lacks a key of {key.nick}; run gk-admin authorized-keys --install"
    for each in filter(os.path.exists, (path, os.path.dirname(path), os.path.expanduser("~"))):
        if os.stat(each).st_mode & 0o022:
            yield FAULT, f"sshd will ignore {path}, since others can write to {each}"

"""The process that holds one ssh connection, and runs the agent of each cluster behind it.

It stays while any of them has work, or a dispatcher is running, which spares a login for each look.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time

from gridkit.backends.batch.agent.main import serve_cluster
from gridkit.backends.daemon import requests_in, run_alone
from gridkit.backends.interface import BackendPaths
from gridkit.backends.ssh.far_host import FarHost
from gridkit.backends.ssh.link import Link
from gridkit.backends.ssh.login import Login
from gridkit.base.files import read_file, remove_file
from gridkit.base.unix.wakeup import Wakeup, has_listener

_SCAN_SECONDS = 0.25
_LINGER_SECONDS = 90  # longer than an idle dispatcher's time between looks


def _serve(site: BackendPaths, login: Login) -> None:
    link, wakeup = Link(login, is_agents=True), Wakeup(login.wakeup_folder)
    threads: dict[str, threading.Thread] = {}
    last_work = time.monotonic()
    while os.path.isdir(login.path):
        threads = {name: each for name, each in threads.items() if each.is_alive()}
        for name in set(requests_in(login.requests)) - threads.keys():
            settings = read_file(f"{login.requests}/{name}")
            remove_file(f"{login.requests}/{name}")
            if settings:  # a power cut may have emptied it
                threads[name] = threading.Thread(target=_serve_one, args=(link, settings))
                threads[name].start()
        if threads:
            last_work = time.monotonic()
        elif time.monotonic() > last_work + _LINGER_SECONDS or not has_listener(site.wakeup_folder):
            break
        wakeup.wait(_SCAN_SECONDS)
    link.close()
    wakeup.close()


def _serve_one(link: Link, settings: bytes) -> None:
    serve_cluster(settings, lambda path, _, cluster: FarHost(link, path, cluster))


def main(settings: str) -> None:
    paths, options = json.loads(settings)
    login = Login(site := BackendPaths(**paths), options)
    run_alone(login.path, lambda _: _serve(site, login), lambda: bool(requests_in(login.requests)))


if __name__ == "__main__":
    main(sys.argv[1])

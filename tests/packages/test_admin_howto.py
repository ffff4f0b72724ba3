"""gridkit-admin-howto(7), typed as it stands, with the RPMs, systemd, sudo and sshd."""

import re
import shlex
import shutil

import pytest
from installing import blocks_of
from servers.namespace import ADDRESS, Namespace
from servers.systemd import Systemd

pytestmark = pytest.mark.packages

# One machine plays the broker, the scientist's and the workstation.
PREPARE = f"""
    pwconv; useradd -m -p '*' ana; useradd -m -p '*' worker
    mkdir -p /etc/ssh /run/sshd; cd /etc/ssh; ssh-keygen -q -t ed25519 -N '' -f ssh_host_ed25519_key
    printf 'ListenAddress {ADDRESS}\\nUsePAM no\\n' > sshd_config
    echo 'StrictHostKeyChecking accept-new' > ssh_config
    systemd-run /usr/sbin/sshd -D -e
    su - ana -c 'ssh-keygen -q -t ed25519 -N "" -f ~/.ssh/id_ed25519; cp .ssh/*.pub /tmp/ana.pub'
"""


def test_every_step_does_what_the_page_says(rpms):
    steps = iter(blocks_of("gridkit-admin-howto.7")[1:])  # the first installs, with dnf
    with Namespace("sshd", "ssh", "sudo") as space, Systemd(space) as host:

        def typed(lines, user="gridkit"):
            lines = "set -e\n" + re.sub(r"\w+\.example\.org", ADDRESS, lines)
            return host.sh(f"su --shell /bin/bash - {user} -c {shlex.quote(lines)}")

        def step(word, user="gridkit"):
            lines = next(steps)
            assert word in lines
            return host.sh(lines) if user == "root" else typed(lines, user)

        for package in rpms.values():
            shutil.copy(package, space.folder)
        host.sh(f"{PREPARE} rpm -i --dbpath /var/lib/rpm --nodeps {space.folder}/*.rpm")
        step("useradd", "root")
        assert step("gk-run") == "hello\n"
        step("app add")
        step("scientist add")
        assert step("GRIDKIT_BROKER", "ana").endswith("12: 2 2 3\n35: 5 7\n")
        step("--account")
        as_ana = f"export GRIDKIT_BROKER=gridkit@{ADDRESS};"
        own = "printf '#!/bin/sh\\nid -un' > own; chmod +x own; gk-run --sandbox -- ./own"
        assert typed(as_ana + own, "ana") == "gridkit-job1\n"
        key = shlex.quote(step("ssh-keygen"))
        typed(f"mkdir -m 700 .ssh; printf %s {key} > .ssh/authorized_keys", "worker")
        assert step("ce add").startswith("hello\nNAME")
        assert "ana" in step("gk-status")
        for word in ("--weight", "--closed", "backup", "purge", "scientist remove"):
            assert step(word) == ""
        step("systemctl stop", "root")
        step("mv backup", "root")
        assert "ana" in step("reopen")
        assert next(steps, None) is None
        code = re.search(r"--confirm (\w+)", typed("gk-admin reopen 2>&1"))[1]
        typed(f"gk-admin reopen --confirm {code}")
        # The restored site has no connection yet, so the dispatcher's unit must make one.
        assert typed(as_ana + "gk-run --sandbox -r desk -- factor 6", "ana") == "6: 2 3\n"

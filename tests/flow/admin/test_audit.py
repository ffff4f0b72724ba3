"""What gk-admin keeps out of the audit log."""

from gridkit.backends.registry import KINDS, backend_class
from gridkit.cli.commands.admin import audit


def test_no_batch_systems_own_options_are_logged(gk, home):
    gk("gk-admin", "subproject", "add", "lab")
    options = (each for kind in KINDS for each in backend_class(kind).OPTIONS)
    names = {each.name for each in options if each.metavar in ("OPTION", "LINE", "TEXT")}
    for name in names:
        audit.recorded(["ce", "set", "x", f"--{name}", "a=secret", f"--{name}=b=secret"], lambda: 0)
    log = (home / "audit.log").read_text()
    assert "secret" not in log and log.count("(hidden)") == 2 * len(names) >= 10

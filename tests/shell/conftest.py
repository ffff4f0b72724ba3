import pytest
from minishell import public_key

from gridkit.flow.site import Site
from gridkit.shell.keys import read_keys
from gridkit.state.tables import registry


@pytest.fixture
def site(gk, tmp_path):
    """ana and ben hold lab, which has the apps echo and cat. cy holds nothing."""
    site = Site()
    with site.store as store:
        for name in ("lab", "other"):
            registry.add(store, registry.Subproject, name)
        for app in ("echo", "cat"):
            registry.install(store, registry.APP, "lab", app, f"/bin/{app}")
        for nick in ("ana", "ben", "cy"):
            registry.add(store, registry.Scientist, nick, vos="atlas /atlas/uk" * (nick == "ana"))
            (tmp_path / f"{nick}.pub").write_text(public_key(nick))
            registry.add_key(store, *read_keys(f"{tmp_path}/{nick}.pub", nick))
            if nick != "cy":
                registry.grant(store, nick, "lab")
    return site

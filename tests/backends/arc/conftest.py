import contextlib

import pytest
from servers.arc_standin import ArcStandIn, authority

from gridkit.backends.arc.connection import Server
from gridkit.backends.arc.credentials import Credential
from gridkit.backends.arc.rest import Rest


@pytest.fixture
def arc(request, tmp_path):
    version = getattr(request, "param", "1.0")
    with contextlib.closing(ArcStandIn(tmp_path / "sessions", version)) as arc:
        arc.tokens["secret"] = "alice"
        yield arc


@pytest.fixture
def connect(arc, tmp_path):
    """It gives the interface, by default with the token in the file `token`."""
    (tmp_path / "token").write_text("secret\n")
    with contextlib.ExitStack() as stack:

        def connect(url=arc.url, cas=None, **variables):
            cas = cas or authority().trusted
            variables = variables or {"BEARER_TOKEN_FILE": tmp_path / "token"}
            named = {name: str(path) for name, path in {**variables, "X509_CERT_DIR": cas}.items()}
            return Rest(stack.enter_context(contextlib.closing(Server(url, Credential(named)))))

        yield connect

"""Real XRootD, WebDAV and GridFTP servers in a private namespace, each under a name of its own.

Debian's packages: xrootd-server, xrootd-client, their -plugins, globus-gridftp-server-progs,
globus-gass-copy-progs, globus-proxy-utils, gfal2-util-scripts, gfal2-plugin-gridftp,
gfal2-plugin-file and openssl.
"""

import shutil

from servers.storage_authority import SUBJECT, Authority

PROGRAMS = ("xrootd", "xrdcp", "globus-gridftp-server", "globus-url-copy", "grid-proxy-init")
HOSTS = {"root": "xrootd.test", "davs": "webdav.test", "gsiftp": "gridftp.test"}
PORTS = {"root": 11094, "davs": 11443, "gsiftp": 12811}

_USER = "alice"
_ADDRESSES = {"root": "127.0.0.11", "davs": "127.0.0.12", "gsiftp": "127.0.0.13"}
_XROOTD = """xrd.port {port}
all.adminpath {top}/run
all.pidpath {top}/run
oss.localroot {top}
all.export /pub
all.export /ro r/o
xrootd.chksum adler32
"""
_REDIRECT = f"xrootd.redirect {HOSTS['davs']}:{PORTS['davs']} /pub/moved\n"
_WEBDAV = """xrd.tls {identity}.pem {identity}.key
xrd.tlsca certdir {trusted}
xrd.protocol http:{port} libXrdHttp.so
"""


class StorageServers:
    """Each server has the folders pub and ro. Only GridFTP asks who its client is.

    XRootD redirects what is in pub/moved to the WebDAV server, which speaks its protocol too.
    The namespace may hold other servers too. `variables` give alice her proxy and the CA.
    """

    def __init__(self, namespace):
        self.namespace = namespace
        self.folder = namespace.folder / "storage"
        self.authority = Authority(self.folder / "pki", "rsa:2048")
        self.trusted = self.authority.trusted
        self._daemons = {}
        for name in (*HOSTS.values(), _USER):
            self.authority.issue(name)
        for scheme in HOSTS:
            for name in ("pub", "ro", "run"):
                (self.folder / scheme / name).mkdir(parents=True)
            (self.folder / scheme / "ro").chmod(0o555)
        self.admit(f"{SUBJECT}/CN={_USER}")
        hosts = "".join(f"{_ADDRESSES[scheme]} {host}\n" for scheme, host in HOSTS.items())
        (self.folder / "hosts").write_text(namespace.run("cat", "/etc/hosts").stdout + hosts)
        namespace.run("mount", "--bind", self.folder / "hosts", "/etc/hosts")
        namespace.run("chown", "-R", _USER, self.folder)
        self.variables = {
            "X509_CERT_DIR": str(self.trusted),
            "X509_USER_PROXY": str(self.folder / "proxy"),
        }
        namespace.run(*self._as(_USER), "grid-proxy-init", user=_USER, env=self.variables)
        for scheme in HOSTS:
            self.start(scheme)

    def url(self, scheme, name, top="pub"):
        kind = _kind(scheme)
        path = {"root": "/", "davs": "", "gsiftp": self.folder / kind}[kind]
        return f"{scheme}://{HOSTS[kind]}:{PORTS[kind]}{path}/{top}/{name}"

    def path(self, scheme, name="", top="pub"):
        """Where the server keeps that file."""
        return self.folder / _kind(scheme) / top / name

    def trust(self, folder):
        """Accept another authority's clients too."""
        for path in (*folder.glob("*.0"), *folder.glob("*.signing_policy")):
            shutil.copy(path, self.trusted)

    def admit(self, subject):
        with open(self.folder / "gridmap", "a") as file:
            file.write(f'"{subject}" {_USER}\n')

    def start(self, scheme):
        kind, namespace = _kind(scheme), self.namespace
        top, port = self.folder / kind, PORTS[kind]
        if kind == "gsiftp":
            words = [*self._as(HOSTS[kind]), f"GRIDMAP={self.folder}/gridmap"]
            words += ["globus-gridftp-server", "-p", port, "-disable-usage-stats"]
            words += ["-control-interface", _ADDRESSES[kind], "-data-interface", _ADDRESSES[kind]]
        else:
            identity = self.authority.folder / HOSTS[kind]
            text = _XROOTD + (_WEBDAV if kind == "davs" else _REDIRECT)
            (top / "settings").write_text(
                text.format(port=port, top=top, identity=identity, trusted=self.trusted)
            )
            words = ["xrootd", "-c", top / "settings"]
        number = namespace.users[_USER]
        as_user = ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]
        self._daemons[kind] = namespace.start(HOSTS[kind], *as_user, *words)
        namespace.wait_for(lambda: self._listens(kind))

    def stop(self, scheme):
        self.namespace.stop(self._daemons.pop(_kind(scheme)))
        self.namespace.wait_for(lambda: not self._listens(_kind(scheme)))

    def _listens(self, kind):
        return bool(self.namespace.run("ss", "-Hltn", f"sport = :{PORTS[kind]}").stdout)

    def _as(self, name):
        identity = self.authority.folder / name
        return [
            *("env", f"X509_CERT_DIR={self.trusted}"),
            *(f"X509_USER_CERT={identity}.pem", f"X509_USER_KEY={identity}.key"),
        ]


def _kind(scheme):
    return "davs" if scheme == "https" else scheme

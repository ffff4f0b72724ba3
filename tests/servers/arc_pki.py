"""A CA for tests, with a host's certificate, users' certificates and their proxies."""

import shutil
import subprocess
import time

_LEAF = "basicConstraints=critical,CA:FALSE\nkeyUsage=critical,digitalSignature,keyEncipherment\n"
_POLICY = """access_id_CA X509 '/O=Test/CN={name}'
pos_rights globus CA:sign
cond_subjects globus '"/O=Test/*"'
"""
_SIGNING = """[ca]
default_ca = own
[own]
database = index
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
policy = any
[any]
organizationName = supplied
commonName = supplied
"""


class Authority:
    """`trusted` is an X509_CERT_DIR. NAME's certificate is NAME.pem, and its key NAME.key."""

    def __init__(self, folder, name="arc-ca"):
        self.folder, self.trusted = folder, folder / "trusted"
        self.trusted.mkdir(parents=True)
        (folder / "index").touch()
        (folder / "signing").write_text(_SIGNING)
        self._openssl(
            f"req -x509 -newkey rsa:2048 -nodes -days 30 -subj /O=Test/CN={name} -keyout ca.key "
            "-out ca.pem -addext keyUsage=critical,keyCertSign,cRLSign"
        )
        self._digest = digest = self._openssl("x509 -noout -hash -in ca.pem").strip()
        shutil.copy(folder / "ca.pem", self.trusted / f"{digest}.0")
        (self.trusted / f"{digest}.signing_policy").write_text(_POLICY.format(name=name))

    def host(self, name, *others):
        names = ",".join(f"{'IP' if each[0].isdigit() else 'DNS'}:{each}" for each in others)
        more = f"subjectAltName=DNS:{name}{names and ','}{names}\n"
        return self._sign(name, f"/O=Test/CN={name}", "ca", _LEAF + more, 20 * 86400)

    def user(self, name):
        return self._sign(name, f"/O=Test/CN={name}", "ca", _LEAF, 20 * 86400)

    def proxy(self, user, path, seconds=12 * 3600):
        """Replace `path` by a proxy, as a renewal does. With seconds below 0 it has expired."""
        if not (self.folder / f"{user}.pem").exists():
            self.user(user)
        more = "proxyCertInfo=critical,language:id-ppl-inheritAll\n"
        subject = f"/O=Test/CN={user}/CN={time.time_ns() % 10**9}"
        parts = (*self._sign("proxy", subject, user, _LEAF + more, seconds), f"{user}.pem")
        draft = path.with_name(f".{path.name}")
        draft.touch(0o600)
        draft.write_text("".join((self.folder / each).read_text() for each in parts))
        if path.exists():
            shutil.chown(draft, path.stat().st_uid)
        return draft.replace(path)

    def revoking(self, name, folder):
        """A copy of `trusted` with a revocation list that has this certificate on it."""
        shutil.copytree(self.trusted, folder, dirs_exist_ok=True)
        signer = "ca -config signing -cert ca.pem -keyfile ca.key"
        (self.folder / "index").write_text("")  # or it could be revoked only once
        self._openssl(f"{signer} -revoke {name}.pem")
        self._openssl(f"{signer} -gencrl -crldays 1 -out {folder}/{self._digest}.r0")
        return folder

    def _sign(self, name, subject, issuer, extensions, seconds):
        (self.folder / "extensions").write_text(extensions)
        has_key = (self.folder / f"{name}.key").exists()
        key = f"-new -key {name}.key" if has_key else f"-newkey rsa:2048 -nodes -keyout {name}.key"
        self._openssl(f"req {key} -subj {subject} -out request")
        start, end = (
            time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + each))
            for each in (min(0, seconds) - 600, seconds)
        )
        self._openssl(
            f"ca -batch -notext -config signing -cert {issuer}.pem -keyfile {issuer}.key -in request "
            f"-extfile extensions -startdate {start} -enddate {end} -out {name}.pem"
        )
        return self.folder / f"{name}.pem", self.folder / f"{name}.key"

    def _openssl(self, line):
        done = subprocess.run(
            ["openssl", *line.split()], cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert not done.returncode, done.stderr
        return done.stdout

"""A certificate authority for storage servers and their clients. It needs only openssl."""

import shutil
import subprocess

SUBJECT = "/O=Storage"

_POLICY = f"""access_id_CA X509 '{SUBJECT}/CN=ca'
pos_rights globus CA:sign
cond_subjects globus '"{SUBJECT}/*"'
"""


class Authority:
    """`trusted` is a folder for X509_CERT_DIR. Globus takes only RSA keys, which are slow."""

    def __init__(self, folder, key="ec -pkeyopt ec_paramgen_curve:P-256"):
        self.folder, self.trusted = folder, folder / "trusted"
        self._request = f"req -x509 -newkey {key} -nodes -days 30"
        self.trusted.mkdir(parents=True)
        self._openssl(
            f"{self._request} -subj {SUBJECT}/CN=ca -keyout ca.key -out ca.pem"
            " -addext keyUsage=critical,keyCertSign,cRLSign"
        )
        self._hash = name = self._openssl("x509 -in ca.pem -noout -subject_hash").strip()
        shutil.copy(folder / "ca.pem", self.trusted / f"{name}.0")
        (self.trusted / f"{name}.signing_policy").write_text(_POLICY)

    def issue(self, name, *addresses):
        """Make NAME.pem and NAME.key. Returns a file with both, which serves as a proxy."""
        names = ",".join([f"DNS:{name}", *(f"IP:{each}" for each in addresses)])
        self._openssl(
            f"{self._request} -subj {SUBJECT}/CN={name} -keyout {name}.key -out {name}.pem"
            f" -CA ca.pem -CAkey ca.key -addext subjectAltName={names}"
            " -addext basicConstraints=critical,CA:FALSE"
            " -addext keyUsage=critical,digitalSignature,keyEncipherment"
        )
        both = self.folder / f"{name}.both"
        both.touch(0o600)
        both.write_text("".join((self.folder / f"{name}.{e}").read_text() for e in ("pem", "key")))
        return both

    def revoking(self, name, folder):
        """A copy of `trusted` with a revocation list that has this certificate on it."""
        shutil.copytree(self.trusted, folder)
        (self.folder / "index").write_text("")
        (self.folder / "signing").write_text("[ca]\ndefault_ca = own\n[own]\ndatabase = index\n")
        signer = "ca -config signing -md sha256 -cert ca.pem -keyfile ca.key"
        self._openssl(f"{signer} -revoke {name}.pem")
        self._openssl(f"{signer} -gencrl -crldays 1 -out {folder}/{self._hash}.r0")
        return folder

    def _openssl(self, words):
        command = ["openssl", *words.split()]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

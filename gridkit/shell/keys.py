"""Scientists' public keys, and the block of authorized_keys that ties each to a nick."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import shlex

from gridkit.base.errors import BadInput
from gridkit.base.files import make_folder, write_atomically
from gridkit.base.text import display_name, read_text
from gridkit.state.tables.registry import Key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

LEAST_RSA_BITS = 2048

# For each type, the length of each field after its name; None where that is free.
_FIELDS: dict[str, tuple[int | None, ...]] = {
    "ssh-ed25519": (32,),
    "ssh-rsa": (None, None),
    "ecdsa-sha2-nistp256": (8, 65),
    "ecdsa-sha2-nistp384": (8, 97),
    "ecdsa-sha2-nistp521": (8, 133),
    "sk-ssh-ed25519@openssh.com": (32, None),
    "sk-ecdsa-sha2-nistp256@openssh.com": (8, 65, None),
}
_RFC_4716 = re.compile(r"(?s)-+ BEGIN SSH2 PUBLIC KEY -+[ \t]*\n(.*?)-+ END SSH2 PUBLIC KEY -+")


def read_keys(path: str, nick: str) -> list[Key]:
    """The keys in a file as ssh-keygen or PuTTY writes it. Comments are dropped."""
    text, name = read_text(path, 1 << 20), display_name(path)
    if "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text:
        raise BadInput(
            f"{name}: this is a private key; its owner should make a new one and send the .pub file"
        )
    keys = []
    for number, kind, encoded in _entries(text):
        try:
            keys.append(_checked(kind, encoded, nick))
        except ValueError as error:
            raise BadInput(f"{name}:{number}: {error}") from None
    if not keys:
        raise BadInput(f"{name}: there is no key in this file")
    return keys


def _entries(text: str) -> Iterator[tuple[int, str | None, str]]:
    blocks = list(_RFC_4716.finditer(text))
    for block in blocks:
        lines = re.sub(r"\\[ \t]*\n", "", block[1]).splitlines()
        yield (
            text.count("\n", 0, block.start()) + 1,
            None,
            "".join(x.strip() for x in lines if ":" not in x),
        )
    for number, line in enumerate(() if blocks else text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            kind, encoded, *_ = (*line.split(), "")
            yield number, kind, encoded


def _checked(kind: str | None, encoded: str, nick: str) -> Key:
    if kind is not None and kind not in _FIELDS:
        raise ValueError(
            "a line must start with the key's type, such as ssh-ed25519, with no options before it"
        )
    damaged = ValueError("the key is damaged; it must be whole, and on one line")
    try:
        blob = rest = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise damaged from None
    fields: list[bytes] = []
    while rest:
        end = 4 + int.from_bytes(rest[:4], "big")
        if end > len(rest):
            raise damaged
        fields, rest = [*fields, rest[4:end]], rest[end:]
    inner = fields.pop(0).decode(errors="replace") if fields else ""
    lengths = _FIELDS.get(inner)
    if lengths is None or kind not in (None, inner) or len(fields) != len(lengths):
        raise damaged
    if any(length not in (None, len(field)) for length, field in zip(lengths, fields)):
        raise damaged
    if inner == "ssh-rsa" and int.from_bytes(fields[1], "big").bit_length() < LEAST_RSA_BITS:
        raise ValueError(f"an RSA key needs at least {LEAST_RSA_BITS} bits")
    digest = base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")
    return Key(
        fingerprint=f"SHA256:{digest}", nick=nick, line=f"{inner} {base64.b64encode(blob).decode()}"
    )


def authorized_lines(keys: Sequence[Key], home: str, shell: Sequence[str]) -> list[str]:
    """The scientists' lines for authorized_keys. `shell` is the command that starts gk-shell."""
    if not "".join([home, *shell]).isprintable() or any(
        char in "".join([home, *shell]) for char in "'\"\\"
    ):
        raise BadInput(
            "the paths of the site's home and of gk-shell must hold no quote or backslash"
        )
    lines = []
    for key in keys:
        command = [
            "env",
            f"GRIDKIT_HOME={home}",
            f"GRIDKIT_KEY={key.fingerprint}",
            *shell,
            key.nick,
        ]
        lines.append(f'restrict,command="{shlex.join(command)}" {key.line} {key.nick}')
    return lines


def _marks(home: str) -> list[str]:
    return [f"# {word} gridkit {home}" for word in ("BEGIN", "END")]


def install(
    path: str, home: str, keys: Sequence[Key], shell: Sequence[str], former_home: str | None = None
) -> None:
    """Replace this site's block in the file, and leave every other line as it is."""
    path = os.path.realpath(path)
    begin, end = _marks(home)
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
            lines = [line.removesuffix("\n") for line in file]
    except FileNotFoundError:
        lines = []
    if former_home and begin not in map(str.strip, lines):
        renamed = dict(zip(_marks(former_home), (begin, end)))
        lines = [renamed.get(line.strip(), line) for line in lines]
    marks = [at for at, line in enumerate(lines) if line.strip() in (begin, end)]
    if [lines[at].strip() for at in marks] not in ([], [begin, end]):
        raise BadInput(f"{path}: the lines '{begin}' and '{end}' must be there once, or not at all")
    before, after = (lines[: marks[0]], lines[marks[1] + 1 :]) if marks else (lines, [])
    elsewhere = {
        word
        for line in before + after
        if not line.lstrip().startswith("#")
        for word in line.split()
    }
    for key in keys:
        if key.line.split()[1] in elsewhere:
            raise BadInput(
                f"{path} has {key.nick}'s key on another line too, which sshd might use instead"
            )
    block = [begin, *authorized_lines(keys, home, shell), end]
    make_folder(os.path.dirname(path), 0o700)
    data = "".join(f"{line}\n" for line in (*before, *block, *after)).encode(
        errors="surrogateescape"
    )
    write_atomically(path, data, mode=0o600)

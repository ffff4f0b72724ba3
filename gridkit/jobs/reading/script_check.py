"""Finding what an editor on Windows leaves in a script that keeps it from running."""

from __future__ import annotations

import os
import re

_HEAD_BYTES = 8192


def script_fault(path: str) -> str:
    """Why this program would not run as it was meant, or "" if no such fault shows here."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "is UTF-16 text; save it as UTF-8, with Unix line ends"
    if b"\0" in head:
        return ""
    faults = []
    if head.startswith(b"\xef\xbb\xbf"):
        faults.append("starts with a byte-order mark")
    if _minds_line_ends(head):
        faults.append("has Windows line ends")
    return f"{' and '.join(faults)}; convert it with dos2unix" if faults else ""


def _minds_line_ends(head: bytes) -> bool:
    """Whether carriage returns would break this script, in its #! line or its body."""
    first = head.partition(b"\n")[0]
    if b"\r" in first:
        return not re.match(rb"#! ?\S*/perl +-", first)  # perl reads its options itself
    is_for_a_shell = not first.startswith(b"#!") or re.search(rb"\b(ba|da|k|z|t?c)?sh\b", first)
    # A few may be data in a here-document.
    return bool(is_for_a_shell) and head.count(b"\r\n") * 2 >= max(1, head.count(b"\n"))

"""GLUE 2.0 as an ARC CE renders it in JSON, written as LDIF so that one reader serves both."""

from __future__ import annotations

import re
from binascii import b2a_base64

from gridkit.broker.glue.schema import kind_of, literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Node = dict[str, Any]

# For each class: LDAP's prefix for its id, and the attributes that it has under that prefix.
_CLASSES = {
    "ComputingService": ("Service", "Capability|Type|QualityLevel|StatusInfo|Complexity"),
    "ComputingEndpoint": ("Endpoint", "(?!Staging$|JobDescription$|.*Jobs$).*"),
    "ComputingShare": ("Share", "Description"),
    "ComputingManager": ("Manager", "Product.*"),
    "ExecutionEnvironment": ("Resource", ""),
    "AccessPolicy": ("Policy", ".*"),
    "MappingPolicy": ("Policy", ".*"),
    "Benchmark": ("Benchmark", ".*"),
    "ApplicationEnvironment": ("ApplicationEnvironment", ".*"),
}
_FOLDERS = ("ExecutionEnvironments", "ApplicationEnvironments")
_REST = "org.nordugrid.arcrest"


def as_list(value: object) -> list[Any]:
    """ARC writes one item by itself, and several as a list."""
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def children(node: Node, *path: str) -> list[Node]:
    """The objects that a path of names leads to."""
    found = [node]
    for name in path:
        found = [x for each in found for x in as_list(each.get(name)) if isinstance(x, dict)]
    return found


def ldif_of(document: Node) -> str:
    """Each queue becomes one CE, whose id is the queue's name. Malformed values are left out."""
    lines: list[str] = []
    for domain in children(document, "Domains", "AdminDomain"):
        for service in children(domain, "Services", "ComputingService"):
            endpoints = children(service, "ComputingEndpoint")
            kept = {
                **service,
                "ComputingEndpoint": [x for x in endpoints if x.get("InterfaceName") == _REST],
                "ComputingShare": _queues(children(service, "ComputingShare")),
            }
            site = ("GLUE2ServiceAdminDomainForeignKey", domain.get("Name"))
            lines += _entry("ComputingService", kept, "o=glue", [site])
    return "\n".join([*lines, ""])


def _queues(shares: list[Node]) -> list[Node]:
    """A queue has a share of its own name, and one more for each VO."""
    found: dict[str, Node] = {}
    for share in shares:
        queue = share.get("MappingQueue") or share.get("Name")
        if isinstance(queue, str) and (queue not in found or share.get("Name") == queue):
            found[queue] = {**share, "MappingQueue": queue, "OtherInfo": f"CREAMCEId={queue}"}
    return list(found.values())


def _entry(kind: str, node: Node, above: str, more: list[tuple[str, object]]) -> Iterator[str]:
    base, inherited = _CLASSES[kind]
    key = _key(node.get("ID"))
    dn = f"GLUE2{base}ID={key},{above}"
    yield from (f"dn: {dn}", f"objectClass: GLUE2{kind}")
    for name, value in node.items():
        if re.fullmatch("[A-Za-z0-9]+", name) and name not in ("ID", *_CLASSES, *_FOLDERS):
            is_general = name in ("Name", "OtherInfo")
            prefix = "Entity" if is_general else base if re.fullmatch(inherited, name) else kind
            more.append((f"GLUE2{prefix}{name}", value))
    for links in children(node, "Associations") if kind == "ComputingShare" else ():
        keys = list(map(_key, as_list(links.get("ExecutionEnvironmentID"))))
        more.append(("GLUE2ShareResourceForeignKey", keys))
    for name, value in {name.lower(): (name, value) for name, value in more}.values():
        yield from _lines(name, value)
    yield ""
    for part in _CLASSES:
        inside = [each for folder in _FOLDERS for each in children(node, folder, part)]
        for child in (*children(node, part), *inside) if above.count(",") < 4 else ():
            yield from _entry(part, child, dn, [])


def _key(identifier: object) -> str:
    return re.sub(r"[^\w:./-]", "_", identifier if isinstance(identifier, str) else "", flags=re.A)


def _lines(name: str, value: object) -> Iterator[str]:
    kind = kind_of(name.lower())
    for text in as_list(value)[: None if kind is list else 1]:
        try:
            if isinstance(text, str) and (kind is list or literal(kind, text)):
                yield f"{name}:: {b2a_base64(text.encode(), newline=False).decode()}"
        except ValueError:
            continue

"""Collections and DAGs: their nodes, each as a whole job's ad, and the order among them."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase

from gridkit.base.errors import BadInput, did_you_mean
from gridkit.base.text import read_text
from gridkit.base.wildcards import has_wildcards
from gridkit.bundle.records import STREAMS
from gridkit.classad import MAX_AD_SIZE, ClassAd, Expr, parse_ad, rewrite, to_expression, unparse
from gridkit.classad.tree import List, Literal, NestedAd, Reference, Select
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.inputs import FROM_NODE, node_output, node_pattern
from gridkit.jobs.placeholders import COLUMN, PARAM, PATH_PLACEHOLDERS, text_of
from gridkit.jobs.reading.sources import SOURCES
from gridkit.jobs.reading.unsupported import is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.jobs.reading.input_files import InputFiles

MAX_NODES = 100_000
MAX_DEPENDENCIES = 1_000_000

_PLACEHOLDER = re.compile("|".join((COLUMN, *map(re.escape, (PARAM, *PATH_PLACEHOLDERS)))))

_INHERITED = {
    **{
        name: name
        for name in (
            *("Requirements", "Rank", "InputSandbox", "InputSandboxBaseURI", "FuzzyRank"),
            *("VirtualOrganisation", "VOMS_FQAN", "SubmitTo", "Deadline", "RetryOnFailure"),
            *("fuzzy_factor", "MyProxyServer", "CpuLimit", "OutputSandboxBaseDestURI"),
        )
    },
    "RetryCount": "DefaultNodeRetryCount",
    "ShallowRetryCount": "DefaultNodeShallowRetryCount",
}


class Node:
    def __init__(self, name: str, ad: ClassAd, folder: str | None, whole: Attributes) -> None:
        self.name = name
        self.folder = folder  # of its own file, if it has one
        self.after: set[int] = set()
        self.wants: list[tuple[int, str]] = []  # other nodes' places, and files of theirs
        self.is_sweep = any(each in ad for each in SOURCES)
        self.each: tuple[int, str] | None = None  # likewise, for its ForEach
        self.gathers: list[tuple[int, str]] = []  # those of `wants` that come from sweeps
        in_file = ad.error_at if folder is not None else None

        def locate(attribute: str, cause: str) -> BadInput:
            cause = f"node {name}: {cause}"
            if in_file and ad.offset(attribute) is not None:
                return in_file(attribute, cause)
            return whole.error("Nodes", cause)

        self.attributes = Attributes(ad, locate)


def read_nodes(whole: Attributes, sandbox: InputFiles) -> list[Node]:
    listed = list(_listed(whole))
    if not 1 <= len(listed) <= MAX_NODES:
        raise whole.error("Nodes", f"Nodes must hold from 1 to {MAX_NODES:,} nodes")
    nodes = [_node(name, record, at, whole, sandbox) for at, (name, record) in enumerate(listed)]
    places: dict[str, int] = {}
    for at, node in enumerate(nodes):
        if places.setdefault(node.name.lower(), at) != at:
            raise whole.error("Nodes", f"two nodes are named {node.name}")
    _add_dependencies(whole, nodes, places)
    for node in nodes:
        _inherit(node, whole, nodes, places)
    for node in nodes:
        _check_wanted_files(node, nodes)
    _refuse_cycles(whole, nodes)
    return nodes


def _listed(whole: Attributes) -> Iterator[tuple[str, Expr]]:
    nodes = whole.ad.get("Nodes")
    if type(nodes) is List:
        yield from (("", item) for item in nodes.items)
    elif type(nodes) is NestedAd:
        yield from (pair for pair in nodes.pairs if pair[0].lower() != "dependencies")
    else:
        raise whole.error("Nodes", "Nodes must be a list of ads, or an ad with one for each node")


def _node(name: str, record: Expr, at: int, whole: Attributes, sandbox: InputFiles) -> Node:
    if type(record) is not NestedAd:
        raise whole.error("Nodes", f"node {name or at} must be an ad in brackets")
    given = Node(name or str(at), ClassAd(record.pairs), None, whole).attributes
    ad, folder = given.ad, None
    description = ad.get("Description")
    if "File" in given and description is not None:
        raise given.error("File", "a node has either a File or a Description, not both")
    if "File" in given:
        path = sandbox.locate(given.text("File"))
        if path is None:
            raise given.error("File", f"there is no file {given.text('File')}")
        ad, folder = parse_ad(read_text(path, MAX_AD_SIZE), path), os.path.dirname(path)
    elif type(description) is NestedAd:
        ad = ClassAd(description.pairs)
    for attribute, expr in list(given.ad.items()):
        if attribute.lower() not in ("file", "description"):
            ad[attribute] = expr
    name = name or Node(str(at), ad, folder, whole).attributes.text("NodeName", f"Node_{at}")
    node = Node(name.replace(".", "_"), ad, folder, whole)
    if "/" in name or not name.isprintable() or not 0 < len(name.encode()) <= 200:
        raise whole.error("Nodes", f"{name!r} cannot name a node")
    for attribute in ("Nodes", "Script", "Waves"):
        if attribute in ad:
            raise node.attributes.error(attribute, f"a node can have no {attribute}")
    return node


def _add_dependencies(whole: Attributes, nodes: list[Node], places: dict[str, int]) -> None:
    listing = whole.ad["Nodes"]
    inner = ClassAd(listing.pairs if type(listing) is NestedAd else ())
    edges = 0
    for where, ad in (("Dependencies", whole.ad), ("Nodes", inner)):
        pairs = ad.get("Dependencies", List(()))
        for pair in pairs.items if type(pairs) is List else [pairs]:
            if type(pair) is not List or len(pair.items) != 2:
                cause = f"a dependency is a pair {{before, after}}, not {unparse(pair)[:60]}"
                raise whole.error(where, cause)
            before, after = (_places_of(side, places, whole, where) for side in pair.items)
            edges += len(before) * len(after)
            if edges > MAX_DEPENDENCIES:
                raise whole.error(
                    where, f"more dependencies than the limit of {MAX_DEPENDENCIES:,}"
                )
            for at in after:
                nodes[at].after.update(before)


def _places_of(side: Expr, places: dict[str, int], whole: Attributes, where: str) -> list[int]:
    names = [text_of(each) for each in (side.items if type(side) is List else [side])]
    return [_place_of(name, places, whole, where) for name in names]


def _place_of(name: str, places: dict[str, int], whole: Attributes, where: str) -> int:
    key = name.replace(".", "_").lower()
    if key not in places:
        raise whole.error(where, f"there is no node {name}{did_you_mean(name, list(places))}")
    return places[key]


def _inherit(node: Node, whole: Attributes, nodes: list[Node], places: dict[str, int]) -> None:
    """Make a node's ad stand alone: resolve `root.` and take what it lacks from the whole."""

    def resolve(expr: Expr) -> Expr:
        path = _path_of(expr)
        if len(path) == 2 and path[0] == "root" and path[1] != "nodes" and path[1] in whole:
            value = whole.ad[path[1]]
            # One string stands for a list, so root.InputSandbox[0] must find it.
            return List((value,)) if path[1] == "inputsandbox" and type(value) is Literal else value
        if path[:2] == ["root", "nodes"] and path[3:] in (
            ["outputsandbox"],
            ["description", "outputsandbox"],
        ):
            source = nodes[_place_of(path[2], places, whole, "Nodes")]
            names = map(os.path.basename, source.attributes.texts("OutputSandbox"))
            return to_expression([f"{FROM_NODE}{source.name}/{name}" for name in names])
        return expr

    ad = node.attributes.ad
    for name, expr in list(ad.items()):
        ad[name] = rewrite(expr, resolve)
    for name, default in _INHERITED.items():
        if name not in ad and default in whole:
            ad[name] = whole.ad[default]
    # An inherited Requirements may use attributes that the whole defines for the purpose.
    for name, expr in whole.ad.items():
        if name not in ad and not is_standard(name):
            ad[name] = expr
    _note_wanted_files(node, whole, nodes, places)


def _note_wanted_files(
    node: Node, whole: Attributes, nodes: list[Node], places: dict[str, int]
) -> None:
    attributes = node.attributes
    for entry in _texts(node, "InputSandbox") or ():
        if entry.startswith(FROM_NODE):
            source, file = node_pattern(entry)
            at = _place_of(source, places, whole, "Nodes") if file else 0
            gathers = nodes[at].is_sweep and "/" not in file
            if not file or not (gathers or node_output(entry)[1]):
                raise attributes.error("InputSandbox", f"{entry} must name one output file")
            if gathers and _PLACEHOLDER.search(file):
                cause = f"{entry}: write * for the part of the name that differs between workunits"
                raise attributes.error("InputSandbox", cause)
            node.after.add(at)
            node.wants.append((at, file))
            node.gathers += [(at, file)] if gathers else []
    if (entry := attributes.text("ForEach")).startswith(FROM_NODE):
        source, pattern = node_pattern(entry)
        if not pattern:
            raise attributes.error("ForEach", f"{entry} must name output files, as in node:NAME/*")
        node.each = _place_of(source, places, whole, "Nodes"), pattern
        node.after.add(node.each[0])


def _texts(node: Node, name: str) -> list[str] | None:
    """None if a sweep computes them from its values."""
    try:
        return node.attributes.texts(name)
    except BadInput:
        if node.is_sweep:
            return None
        raise


def _check_wanted_files(node: Node, nodes: list[Node]) -> None:
    wanted = [("InputSandbox", *each) for each in node.wants]
    for attribute, at, path in wanted + ([("ForEach", *node.each)] if node.each else []):
        source = nodes[at]
        kept = _texts(source, "OutputSandbox") if "OutputSandbox" in source.attributes else None
        names = [os.path.basename(each.rstrip("/")) for each in (["*"] if kept is None else kept)]
        names = [_PLACEHOLDER.sub("*", name) for name in names] if source.is_sweep else names
        file = path.partition("/")[0]
        file = _PLACEHOLDER.sub("*", file) if node.is_sweep else file
        is_pattern = has_wildcards(file) and (node.is_sweep or source.is_sweep)
        if file not in (*STREAMS, *names) and not any(
            "$" in name
            or fnmatchcase(file, name)
            or (is_pattern and (has_wildcards(name) or fnmatchcase(name, file)))
            for name in names
        ):
            cause = f"{file} is not in the OutputSandbox of node {source.name}"
            raise node.attributes.error(attribute, cause)


def _path_of(expr: Expr) -> list[str]:
    keys = []
    while type(expr) is Select:
        keys.append(expr.key)
        expr = expr.base
    return [expr.key, *reversed(keys)] if type(expr) is Reference else []


def _refuse_cycles(whole: Attributes, nodes: list[Node]) -> None:
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter({at: node.after for at, node in enumerate(nodes)}).prepare()
    except CycleError as error:
        cycle = " -> ".join(nodes[at].name for at in error.args[1][:20])
        where = "Dependencies" if "Dependencies" in whole else "Nodes"
        raise whole.error(where, f"the dependencies form a cycle: {cycle}") from None

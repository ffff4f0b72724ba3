"""gk-node-check: the software tags that this node earns."""

from __future__ import annotations

import json

from gridkit.base.errors import EXIT_NO, EXIT_OK, printable
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.node.validation import missing_by_tag


def main(argv: list[str]) -> int:
    parser = Parser("gk-node-check", "Print the tags that this node earns, and name what it lacks.")
    parser.add_argument("--json", action="store_true", help="print one object for each tag")
    parser.add_argument("lists", metavar="FILE", nargs="+", help="a VO's list of needs")
    options = parser.parse_args(argv)
    tags: dict[str, list[str]] = {}
    for path in options.lists:
        for tag, missing in missing_by_tag(path).items():
            tags.setdefault(tag, []).extend(missing)
    for tag, missing in tags.items():
        if options.json:
            print(json.dumps({"tag": tag, "earned": not missing, "missing": missing}))
        elif not missing:
            print(tag)
        else:
            for each in missing:
                say(printable(f"{tag} needs {each}"))
    return EXIT_NO if any(tags.values()) else EXIT_OK

"""gk-runner: what a CE's launcher starts under a scientist's own account."""

from __future__ import annotations

import os
import stat

from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.cli.arguments import Parser
from gridkit.node.confinement import launched


def main(argv: list[str]) -> int:
    parser = Parser("gk-runner", "Run a bundle for a dispatcher, under another account.")
    parser.add_argument("action", choices=("run", "clean"))
    parser.add_argument("workspace", metavar="FOLDER", help="a new folder named gridkit-*")
    options = parser.parse_args(argv)
    if not os.path.isabs(options.workspace) or not os.path.basename(options.workspace).startswith(
        "gridkit-"
    ):
        raise BadInput("the folder must be an absolute path, and be named gridkit-*")
    if options.action == "clean":
        launched.clean(options.workspace)
    elif stat.S_ISSOCK(os.fstat(0).st_mode):
        launched.run(options.workspace)
    else:
        raise BadInput("standard input must be the dispatcher's socket; see gk-runner(1)")
    return EXIT_OK

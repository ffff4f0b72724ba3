"""gk-report: the site at a glance, as one HTML page."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.figures import add_figure_options, publish
from gridkit.render.html.report import page_lines


def main(argv: list[str]) -> int:
    parser = Parser("gk-report", "Write the site's figures as one self-contained HTML page.")
    add_figure_options(parser)
    return publish(parser.parse_args(argv), page_lines, brief=False)

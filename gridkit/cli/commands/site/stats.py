"""gk-stats: the site's figures, for people, spreadsheets and monitoring."""

from __future__ import annotations

from gridkit.cli.arguments import Parser
from gridkit.cli.figures import add_figure_options, publish
from gridkit.render.stats import FORMS, TABLES, is_brief, usage_dates, writer


def main(argv: list[str]) -> int:
    parser = Parser("gk-stats", "Show the site's figures: an overview, or one table.")
    parser.add_argument("--json", action="store_true", help="all as one object, or a row a line")
    parser.add_argument("--csv", action="store_true", help="one table; by default, totals")
    parser.add_argument("--prometheus", action="store_true", help="Prometheus's text format")
    add_figure_options(parser)
    parser.add_argument("--from", metavar="DATE", help="the first day of usage, in UTC")
    parser.add_argument("--to", metavar="DATE", help="the last day of usage")
    parser.add_argument(
        "--by", metavar="FIELDS", help="sum usage by these (scientist,subproject,ce)"
    )
    parser.add_argument("table", nargs="?", metavar="TABLE", help=", ".join(TABLES))
    options = parser.parse_args(argv)
    forms = [form for form in FORMS if getattr(options, form)]
    as_lines = writer(forms, options.table, options.by)
    dates = usage_dates(options.table, vars(options))
    return publish(options, as_lines, brief=is_brief(forms, options.table), dates=dates)

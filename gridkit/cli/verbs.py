"""Commands whose first argument is a verb. Only that verb's arguments are ever declared."""

from __future__ import annotations

from gridkit.cli.arguments import Parser

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    Verbs = Mapping[str, tuple[Callable[[Parser, list[str]], int], str]]


def run_verb(command: str, description: str, verbs: Verbs, argv: list[str]) -> int:
    """Run the verb that `argv` starts with. `verbs` has each one's function and help."""
    if not argv or argv[0] not in verbs:
        parser = Parser(command, description)
        choices = parser.add_subparsers(metavar="VERB", required=True)
        for name, (_, text) in verbs.items():
            choices.add_parser(name, help=text)
        parser.parse_args(argv)
        parser.error("the verb comes first")
    action, text = verbs[argv[0]]
    return action(Parser(f"{command} {argv[0]}", f"{text[0].upper()}{text[1:]}."), argv[1:])

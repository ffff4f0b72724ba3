"""The attribute Command: a list of words, in place of Executable and Arguments."""

from __future__ import annotations

from gridkit.classad.tree import List

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.classad import ClassAd
    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.placeholders import Placeholders
    from gridkit.jobs.template import Template


def has_command(ad: ClassAd) -> bool:
    """Beside an Executable, Command is an attribute of the job's own."""
    return "Executable" not in ad and type(ad.get("Command")) is List


def command_words(attributes: Attributes) -> Sequence[str]:
    listed = attributes.ad["Command"]
    words = listed.strings if type(listed) is List else None
    if not words or not words[0]:
        cause = 'Command is a list of strings, the program first, as in {"sort", "-n", "a.txt"}'
        raise attributes.error("Command", cause)
    if "Arguments" in attributes:
        raise attributes.error("Arguments", "a job with a Command has its arguments in that list")
    return words


def use_command(template: Template, attributes: Attributes, placeholders: Placeholders) -> None:
    from gridkit.jobs.arguments.word_list import WordList

    words = command_words(attributes)
    template.programs["command"] = words[0], WordList(words, placeholders)

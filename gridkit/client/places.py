"""Where a user's configuration may be. Looking costs nothing when there is none."""

from __future__ import annotations

import os

GENERAL_VARIABLES = (
    "EDG_WL_UI_CONFIG_VAR",
    "GLITE_WMSUI_CONFIG_VAR",
    "GLITE_WMSUI_COMMANDS_CONFIG",
)
VO_VARIABLES = ("EDG_WL_UI_CONFIG_VO", "GLITE_WMSUI_CONFIG_VO")


def named_by(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def own_file() -> str | None:
    """The user's ui.conf, or else the machine's."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return next(filter(os.path.exists, (f"{folder}/gridkit/ui.conf", "/etc/gridkit/ui.conf")), None)


def is_configured() -> bool:
    return bool(named_by(GENERAL_VARIABLES + VO_VARIABLES) or own_file())

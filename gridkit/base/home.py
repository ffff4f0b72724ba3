"""Where a site keeps its state."""

from __future__ import annotations

import os


def home_folder() -> str:
    """$GRIDKIT_HOME, or else gridkit in the user's XDG state directory. It may not exist yet."""
    chosen = os.environ.get("GRIDKIT_HOME")
    if chosen:
        return os.path.abspath(chosen)
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser("~/.local/state")
    return os.path.join(state, "gridkit")

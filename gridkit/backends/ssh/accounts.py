"""A far CE whose DEST has {account} in it: scientists' own executables go over their logins."""

from __future__ import annotations

from gridkit.backends.batch.by_account import ByAccount
from gridkit.backends.ssh.login import options_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.backends.interface import Backend, Needs


def by_account(kind: type[Backend]) -> type[Backend]:
    return type(kind.__name__, (_ByLogin, kind), {"PLAIN": kind})


class _ByLogin(ByAccount):
    def _account_for(self, needs: Needs) -> str:
        return needs.account

    def _options_for(self, account: str) -> dict[str, Any]:
        return options_for(self.options, account)

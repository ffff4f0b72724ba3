"""The user interface's configuration, in the files and the dialect of EDG and gLite."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.client.address import normal_address
from gridkit.client.places import GENERAL_VARIABLES, VO_VARIABLES, named_by, own_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad import Expr
    from gridkit.jobs.attributes import Attributes

_DEFAULTS = ("Rank", "RetryCount", "ShallowRetryCount")
_NESTED = ("WmsClient", "JdlDefaultAttributes")


class Configuration:
    """The user's settings. Later files override earlier ones, and an empty string unsets one."""

    def __init__(
        self, general: str | None = None, per_vo: str | None = None, vo: str | None = None
    ) -> None:
        self._settings: dict[str, Attributes] = {}
        self._load(own_file())
        glite = os.environ.get("GLITE_LOCATION", "/opt/glite")
        usual = ("/opt/edg/etc/edg_wl_ui_cmd_var.conf", f"{glite}/etc/glite_wmsui_cmd_var.conf")
        self._load(general or named_by(GENERAL_VARIABLES) or _first_present(usual))
        default_vo = self.text("DefaultVo") if self.text("DefaultVo") != "unspecified" else ""
        folder = (vo or default_vo).lower()
        usual = (f"/opt/edg/etc/{folder}/edg_wl_ui.conf", f"{glite}/etc/{folder}/glite_wmsui.conf")
        chosen = per_vo or named_by(VO_VARIABLES)
        self._load(chosen or (_first_present(usual) if folder and "/" not in folder else None))
        configured = self.text("VirtualOrganisation")
        # A file that was asked for says which VO this is. One that merely exists gives a default.
        self._vo = vo or (configured if chosen or general else "")
        self._default_vo = configured or default_vo

    def text(self, name: str) -> str:
        return self._settings[name.lower()].text(name) if name.lower() in self._settings else ""

    def brokers(self) -> list[str]:
        for name in ("NSAddresses", "WMProxyEndPoints"):
            if source := self._settings.get(name.lower()):
                listed = source.texts(name)
                try:
                    return list(dict.fromkeys(map(normal_address, listed)))
                except BadInput as error:
                    raise source.error(name, str(error)) from None
        return []

    def amend(self, attributes: Attributes) -> None:
        """Give a job its VO and defaults. The default Requirements apply on top of its own."""
        ad = attributes.ad
        if self._vo or (self._default_vo and "VirtualOrganisation" not in ad):
            ad["VirtualOrganisation"] = self._vo or self._default_vo
        if "Nodes" in ad:
            return  # each node gets the rest
        for name in _DEFAULTS:
            if name not in ad and (default := self._expression(name)):
                ad[name] = default
        if default := self._expression("Requirements"):
            from gridkit.classad.tree import Logical

            own = ad.get("Requirements")
            ad["Requirements"] = Logical("&&", [own, default]) if own else default

    def _expression(self, name: str) -> Expr | None:
        return self._settings[name.lower()].ad[name] if name.lower() in self._settings else None

    def _load(self, path: str | None) -> None:
        if not path:
            return
        from gridkit.base.text import read_text
        from gridkit.classad import MAX_AD_SIZE, ClassAd, parse_ad
        from gridkit.classad.tree import Literal, NestedAd
        from gridkit.jobs.attributes import Attributes

        whole = parse_ad(read_text(path, MAX_AD_SIZE), path)
        layers = [Attributes(whole)]
        for layer in layers:
            for name in _NESTED:
                if type(nested := layer.ad.get(name)) is NestedAd:
                    layers.append(
                        Attributes(
                            ClassAd(nested.pairs), lambda _, cause: BadInput(f"{path}: {cause}")
                        )
                    )
            for key, (_, expr) in layer.ad.entries.items():
                self._settings[key] = layer
                if expr == Literal(""):
                    del self._settings[key]


def _first_present(paths: tuple[str, ...]) -> str | None:
    return next(filter(os.path.exists, paths), None)

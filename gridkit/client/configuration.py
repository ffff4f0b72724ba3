"""The user interface's configuration, in the files and the dialect of EDG and gLite."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, SourceError
from gridkit.client.address import normal_address
from gridkit.client.places import GENERAL_VARIABLES, VO_VARIABLES, named_by, own_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad import ClassAd, Expr
    from gridkit.jobs.attributes import Attributes

_DEFAULTS = ("Rank", "RetryCount", "ShallowRetryCount")
_NESTED = ("WmsClient", "JdlDefaultAttributes")
# The attribute, over comments and strings, up to the next attribute or the end of its ad.
_LB_ADDRESSES = (
    r"(?im)(?:^|(?<=[;\[]))[ \t]*LBAddresses\b"
    r"""(?:(?:#|(?<!:)//).*|/\*(?s:.*?)\*/|"[^"\n;=]*"|[^]])*?(?=\b\w+\s*=|\]|\Z)"""
)


class Configuration:
    """The user's settings. Later files override earlier ones, and an empty string unsets one."""

    def __init__(
        self, general: str | None = None, per_vo: str | None = None, vo: str | None = None
    ) -> None:
        self._settings: dict[str, Attributes] = {}
        self.warnings: list[str] = []
        self._load(own_file())
        self._glite = glite = os.environ.get("GLITE_LOCATION", "/opt/glite")
        usual = ("/opt/edg/etc/edg_wl_ui_cmd_var.conf", f"{glite}/etc/glite_wmsui_cmd_var.conf")
        self._load(general or named_by(GENERAL_VARIABLES) or _first_present(usual))
        self._general = self._settings.copy()
        default_vo = self.text("DefaultVo") if self.text("DefaultVo") != "unspecified" else ""
        self._usual_vo = self._loaded_vo = default_vo
        if chosen := per_vo or named_by(VO_VARIABLES):
            self._load(chosen)
        else:
            self._load_vo(vo or default_vo)
        configured = self.text("VirtualOrganisation")
        # A file that was asked for says which VO this is. One that merely exists gives a default.
        self._vo = vo or (configured if chosen or general else "")
        self._default_vo = configured or default_vo
        self._is_chosen = bool(chosen or vo or (general and "virtualorganisation" in self._general))

    def choose_vo(self, vo: str) -> None:
        """Use a job's VO in place of the default one, unless the user has named a VO or file."""
        vo = vo or self._usual_vo
        if not self._is_chosen and vo != self._loaded_vo:
            self._settings, self._vo, self._loaded_vo = self._general.copy(), "", vo
            self._load_vo(vo)

    def _load_vo(self, vo: str) -> None:
        """Load the machine's file for a VO, and the user's over it."""
        if not vo:
            return
        from gridkit.classad.fqan import vo_of

        folder = vo_of(vo).lower()
        if folder.strip(".") and "\0" not in folder:
            name = f"{folder}/glite_wmsui.conf"
            edg = f"/opt/edg/etc/{folder}/edg_wl_ui.conf"
            self._load(_first_present((edg, f"{self._glite}/etc/{name}", f"/etc/glite-wms/{name}")))
            self._load(_first_present((os.path.expanduser(f"~/.glite/{name}"),)))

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
        from gridkit.classad import ClassAd
        from gridkit.classad.tree import Literal, NestedAd
        from gridkit.jobs.attributes import Attributes

        layers = [Attributes(self._read(path))]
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

    def _read(self, path: str) -> ClassAd:
        """Parse a file. LBAddresses has no effect, so a syntax error in it is only a warning."""
        from gridkit.base.text import read_text
        from gridkit.classad import MAX_AD_SIZE, parse_ad

        text = read_text(path, MAX_AD_SIZE)
        try:
            return parse_ad(text, path)
        except SourceError as error:
            rest = re.sub(_LB_ADDRESSES, lambda found: re.sub(".", " ", found[0]), text)
            ad = parse_ad(rest, path)
            self.warnings.append(f"{path}:{error.line}: {error.cause}; LBAddresses is ignored")
            return ad


def _first_present(paths: tuple[str, ...]) -> str | None:
    return next(filter(os.path.exists, paths), None)

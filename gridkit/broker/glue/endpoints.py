"""Where a published CE says that it takes jobs. All of it is untrusted text."""

from __future__ import annotations

from gridkit.broker.glue.joining import host_and_port
from gridkit.classad import evaluate, parse_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.classad import ClassAd

ARC, HTCONDOR = "arc", "htcondor"

_URL, _INTERFACE = (
    parse_expression(f"GLUE2.Computing.Endpoint.{name}") for name in ("URL", "InterfaceName")
)


def endpoint(ad: ClassAd) -> tuple[str, str, str]:
    """Its kind, its address and its queue. The kind is empty if it is neither of the two."""
    url, interface = (_text(evaluate(each, ad)) for each in (_URL, _INTERFACE))
    ce_id, product, queue, contact = (
        _text(ad.evaluate(f"GlueCE{name}"))
        for name in ("UniqueID", "ImplementationName", "Name", "InfoContactString")
    )
    product = "".join(filter(str.isalpha, product.lower()))
    if interface.lower().endswith(".htcondorce") or product in ("htcondor", "htcondorce"):
        host, port = host_and_port(url or ce_id)
        return HTCONDOR, f"{host}:{port}" if port is not None else host, ""
    if product in ("arc", "arcce", "nordugridarc") or interface.startswith("org.nordugrid."):
        url = url or contact or ce_id
        # One that names only its GridFTP or LDAP service has the REST one at the usual place.
        url = url.partition("?")[0] if url.startswith("https://") else host_and_port(url)[0]
        return ARC, url, queue or _text(ad.evaluate("QueueName"))
    return "", "", ""


def _text(value: object) -> str:
    """Of a list, the first."""
    value = value[0] if isinstance(value, (list, tuple)) and value else value
    return value if isinstance(value, str) else ""

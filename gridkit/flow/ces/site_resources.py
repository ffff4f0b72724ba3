"""Every CE that the site knows of, as one table for the broker."""

from __future__ import annotations

from gridkit.broker.table.combining import combine
from gridkit.broker.table.resources import Resources
from gridkit.flow.ces.elements import Element, Elements
from gridkit.state.site_state import SiteState
from gridkit.state.tables import bundles


def site_resources(site: SiteState | None = None) -> tuple[Resources, dict[str, Element]]:
    """The configured CEs as they are now, then the other published ones; and the former by id."""
    site = site or SiteState()
    elements = Elements(site)
    elements.refresh()
    elements.observe()
    elements.count(bundles.out(site.store))
    resources = Resources.from_ads([element.ad() for element in elements.all])
    information = elements.information
    if information.published:
        resources = combine(resources, information.published)
    return information.site_lists.applied_to(resources), {each.name: each for each in elements.all}


def is_runnable(elements: dict[str, Element], ce: str, vo: object) -> bool:
    """Whether a CE that matches can be sent a job of this VO."""
    return ce in elements and elements[ce].takes_vo(vo)

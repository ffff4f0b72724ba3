"""Every CE that the site knows of, as one table for the broker."""

from __future__ import annotations

from gridkit.broker.table.combining import combine
from gridkit.broker.table.resources import Resources
from gridkit.flow.ces.elements import Elements
from gridkit.flow.site import Site
from gridkit.state.tables import bundles


def site_resources() -> tuple[Resources, set[str]]:
    """The configured CEs as they are now, then the other published ones; and the former's ids."""
    site = Site()
    elements = Elements(site)
    elements.refresh()
    elements.observe()
    elements.count(bundles.out(site.store))
    resources = Resources.from_ads([element.ad() for element in elements.all])
    information = elements.information
    if information.published:
        resources = combine(resources, information.published)
    return information.site_lists.applied_to(resources), {each.name for each in elements.all}

"""Refusing at submission what the broker would refuse later, and warning of what it ignores."""

from __future__ import annotations

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.broker.request import MatchRequest
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.plan import Plan
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gridkit.broker.data.inputdata import InputData
    from gridkit.flow.site import Site
    from gridkit.jobs.job import Job
    from gridkit.jobs.reading.reader import Submission

MAX_NODES_TEXT = 32 << 20


def vet(site: Site, submission: Submission, described: list[Attributes]) -> None:
    """Check each ad that JobReader has read. Of a sweep, the first workunit is checked."""
    if submission.job.notify:
        _check_notifications(submission.job.notify, described[0])
    if submission.job.uses_storage and submission.sandbox.on_storage:
        from gridkit.flow.storage.settings import admit

        submission.warnings += admit(submission.job, submission.sandbox.on_storage)
    if submission.job.placeholders:
        (whole,) = described
        submission.rows.seek(0)
        first = Plan(submission.job, whole.ad, whole.error).ad(
            0, submission.rows.readline().decode()
        )
        described = [Attributes(first, whole.error)]
    elif submission.job.has_sweeps:
        plan = Plan(submission.job)
        described = described[:1] + [
            Attributes(plan.ad(at, ""), each.error) for at, each in enumerate(described[1:])
        ]
    warnings = (each for attributes in described for each in check_request(site, attributes))
    submission.warnings += dict.fromkeys(warnings)


def check_request(site: Site, attributes: Attributes) -> list[str]:
    """Check what one ad asks of the broker. Returns the warnings."""
    request = MatchRequest(attributes.ad, None)
    if request.submit_to:
        from gridkit.flow.ces.elements import Elements

        Elements(site).follow_information()
        ces = [ce.name for ce in registry.every(site.store, registry.CE)]
        if request.submit_to not in ces:
            hint = did_you_mean(request.submit_to, ces) or "; gk-admin ce list names those it has"
            cause = f"the site has no CE {printable(request.submit_to[:200])}{hint}"
            raise attributes.error("SubmitTo", cause)
    return list(_about_data(request.data)) if request.data and request.data.names else []


def check_size_of_nodes(job: Job) -> None:
    # The dispatcher keeps the record in memory, and each node has a copy of what it inherits.
    if sum(len(node["ad"]) for node in job.nodes) > MAX_NODES_TEXT:
        raise BadInput(
            f"the nodes, with what each inherits, take more than {MAX_NODES_TEXT:,} characters"
        )


def _check_notifications(names: Sequence[str], attributes: Attributes) -> None:
    from gridkit.flow.configuration import notifications

    known = sorted(notifications())
    for name in names:
        if name not in known:
            hint = did_you_mean(name[:200], known) or f"; it has {', '.join(known) or 'none'}"
            cause = f"the site has no notification {printable(name[:200])}{hint}"
            raise attributes.error("Notify", cause)


def _about_data(data: InputData) -> Iterator[str]:
    from gridkit.flow.ces.replicas import NONE_CONFIGURED, catalogue_path

    for url in data.catalogue_urls:
        yield f"DataCatalog is ignored: the site's own catalogue is consulted, not {printable(url)}"
    if catalogue_path() is None:
        yield f"the job will wait for its InputData: {NONE_CONFIGURED}"

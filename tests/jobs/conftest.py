import pytest
from sites import submission_of, write

from gridkit.flow.intake import submit
from gridkit.flow.site import Site
from gridkit.jobs.plan import Plan


@pytest.fixture
def read_job(tmp_path, monkeypatch):
    """Checks a job, given as text or bytes, and returns its submission."""
    monkeypatch.chdir(tmp_path)
    site = Site()

    def admit(text, *files):
        if isinstance(text, bytes):
            (tmp_path / "job.jdl").write_bytes(text)
        else:
            write("job.jdl", text)
        return submission_of(site, "job.jdl", files)

    admit.site = site
    return admit


@pytest.fixture
def tasks(read_job):
    """The task of each workunit of a job, after a trip through the spool."""

    def of(text, *files):
        submission = read_job(text, *files)
        job_id, site = submission.job.id, read_job.site
        submit.accept(site, submission)
        site.unpack(job_id)
        plan, folder = Plan(site.record(job_id)), site.layout.job(job_id)
        submission.rows.seek(0)
        lines = submission.rows.read().decode().splitlines() or [""] * plan.job.total
        return [
            plan.task(at, line, folder.files, {}, folder.output) for at, line in enumerate(lines)
        ]

    return of

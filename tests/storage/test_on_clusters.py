"""The runner that is sent to a cluster moves files too."""

import pytest
from backends.bed_htcondor import htcondor_stand_ins
from backends.bed_slurm import slurm_stand_ins
from backends.bed_ssh import slurm_over_stand_in_ssh


@pytest.fixture(params=[slurm_stand_ins, htcondor_stand_ins, slurm_over_stand_in_ssh])
def cluster(request):
    yield from request.param(request)


@pytest.mark.slow
def test_waves_on_a_cluster_read_a_url_and_upload_only_their_last_output(
    cluster, home, web, authority, monkeypatch
):
    monkeypatch.setenv("X509_CERT_DIR", str(authority.trusted))
    web.files["/in"] = bytes(1 << 20)
    job = cluster.submit(
        "echo $GRIDKIT_WAVE $(wc -c < in) >> out$ParameterValue",
        f"""Parameters = 2; Waves = 2; InputSandbox = "{web.url("in")}";
        OutputSandboxBaseDestURI = "{web.url("to")}";""",
    )
    cluster.drain()
    del web.files["/in"]
    stored = {path: data for path, data in web.files.items() if "/.gridkit-" not in path}
    assert stored == dict.fromkeys(("/to/out0", "/to/out1"), b"1 1048576\n2 1048576\n")
    assert len((home / "uploaded-replicas").read_text().splitlines()) == 2
    results = sorted(path for path in cluster.output(job) if path[0].isdigit())
    assert results == [f"{at}/DSUpload_{job}.out" for at in range(2)]

"""What only checks, or is refused, makes no site."""

from minishell import ask
from sites import write


def test_a_check_and_a_refused_request_make_no_site(gk, tmp_path):
    env = {"GRIDKIT_HOME": str(tmp_path / "none")}
    gk("gk-submit", "--check", write("job.jdl", 'Executable = "/bin/true";'), env=env)
    gk("gk-submit", "--check", write("job.jdl", 'Executable = "absent";'), env=env, status=2)
    assert "no scientist" in ask("ana", "status", env=env, status=77).stderr
    assert "submit" in gk("gk-shell", env=env).stdout
    assert not (tmp_path / "none").exists()

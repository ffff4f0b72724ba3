"""With make and with pip, each outside the checkout."""

import shutil
import sys

import pytest
from installing import call, check_installation, copy_of_the_source, litter, make

pytestmark = [pytest.mark.packages, pytest.mark.usefixtures("gk")]


@pytest.fixture
def source(tmp_path):
    return copy_of_the_source(tmp_path)


def new_environment(folder):
    call(sys.executable, "-m", "venv", folder)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    python = new_environment(tmp_path_factory.mktemp("builder"))
    call(python, "-m", "pip", "install", "build")
    return python


def built(builder, source, form):
    call(builder, "-m", "build", f"--{form}", "--outdir", source.parent / "built", source)
    (package,) = source.parent.glob("built/*")
    return package


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_pip_installs(form, builder, source, tmp_path):
    package = f"git+file://{source}" if form == "git" else built(builder, source, form)
    python = new_environment(tmp_path / "venv")
    call(python, "-m", "pip", "install", package)
    assert litter(source) == []
    shutil.rmtree(source)
    check_installation(tmp_path / "venv", python)


def test_pip_installs_the_checkout_where_an_isolated_python_does_not_look(
    builder, source, tmp_path
):
    call(builder, "-m", "pip", "install", "--prefix", tmp_path / "local", source)
    assert litter(source) == []
    shutil.rmtree(source)
    check_installation(tmp_path / "local", builder)


def test_make_installs_under_destdir_for_a_prefix(source, tmp_path):
    stage, prefix = tmp_path / "a stage", tmp_path / "opt"
    make(source, "install", f"DESTDIR={stage}", f"PREFIX={prefix}")
    assert litter(source) == []
    assert not prefix.exists()
    shutil.rmtree(source)
    (stage / prefix.relative_to("/")).rename(prefix)
    assert [path for path in stage.rglob("*") if not path.is_dir()] == []
    check_installation(prefix, sys.executable)
    for unit in ("lib/systemd/system/gridkit-dispatch@", "share/systemd/user/gridkit-dispatch"):
        assert f"ExecStart={prefix}/bin/gk-dispatch\n" in (prefix / f"{unit}.service").read_text()
    hook = (prefix / "share/gridkit/hooks/slurm/hook").read_text()
    assert f"{sys.executable} -I {prefix}/bin/gk-jobfeatures" in hook
    assert (prefix / "share/bash-completion/completions/gk-run").is_file()

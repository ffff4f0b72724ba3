import atexit
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from setuptools import find_packages, setup

# After setuptools, which supplies distutils where Python no longer does.
from distutils.command.build_scripts import build_scripts  # isort: skip

# Not imported, since that would leave bytecode in the checkout.
layout = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "conf/packaging/layout.py")))


class BuildScripts(build_scripts):
    """Plain scripts, since an entry point's wrapper would add to every command's start."""

    # sshd and sudo start some with `python -I`, which does not look where `pip --user` installs.
    FINDING = 'sys.path.append(PREFIX + "/lib/python%d.%d/site-packages" % sys.version_info[:2])'

    def run(self):
        super().run()
        for script in Path(self.build_dir).iterdir():
            text = layout.relocated(script.read_text(encoding="utf-8"), self.FINDING)
            script.write_text(text, encoding="utf-8")


def folders_outside_the_checkout():
    scratch = tempfile.mkdtemp(prefix="gridkit-build-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    # An editable install keeps its metadata beside the source.
    metadata = {} if "develop" in sys.argv else {"egg_base": scratch}
    return {"build": {"build_base": scratch}, "egg_info": metadata}


setup(
    name="gridkit",
    version=layout.version(),
    description="A small grid made of single-purpose Unix commands",
    long_description=(layout.SOURCE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.9",
    packages=find_packages(include=["gridkit", "gridkit.*"]),
    package_data={"gridkit": ["py.typed"]},
    scripts=layout.sources("bin/*"),
    data_files=[(os.path.dirname(place), [name]) for name, place in layout.data_files().items()],
    cmdclass={"build_scripts": BuildScripts},
    options=folders_outside_the_checkout(),
)

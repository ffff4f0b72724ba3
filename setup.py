import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent


def files(pattern):
    return sorted(str(path.relative_to(HERE)) for path in HERE.glob(pattern) if path.is_file())


setup(
    name="gridkit",
    version=re.search(r'__version__ = "(.+)"', (HERE / "gridkit/__init__.py").read_text())[1],
    description="A small grid made of single-purpose Unix commands",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.9",
    packages=find_packages(include=["gridkit", "gridkit.*"]),
    package_data={"gridkit": ["py.typed"]},
    # Plain scripts, since an entry point's wrapper would add to every command's start.
    scripts=files("bin/*"),
    data_files=[
        *((f"share/man/man{section}", files(f"man/*.{section}")) for section in "1578"),
        *(
            (f"share/gridkit/{folder.relative_to(HERE / 'conf')}", names)
            for folder in sorted((HERE / "conf").glob("**"))
            if folder.is_dir() and (names := files(f"{folder.relative_to(HERE)}/*"))
        ),
    ],
)

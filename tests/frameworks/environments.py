"""The frameworks' Python environments, each built on first use as .tools/frameworks/NAME.

requirements/NAME.txt lists its PyPI packages. requirements/NAME.conda.txt lists conda-forge packages, Python
included, that are installed first. Either may be absent. A symbolic link at .tools/frameworks/NAME is used
as is.
"""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.launch import ROOT

REQUIREMENTS_DIRECTORY = Path(__file__).parent / "requirements"
ENVIRONMENTS_DIRECTORY = ROOT / ".tools/frameworks"
PYTHON_VERSION = "3.11"


def ensure_environment(name):
    """Return the environment's interpreter. Rebuild the environment if its requirements have changed."""
    directory = ENVIRONMENTS_DIRECTORY / name
    python = directory / "bin/python"
    pypi_path = REQUIREMENTS_DIRECTORY / f"{name}.txt"
    conda_path = REQUIREMENTS_DIRECTORY / f"{name}.conda.txt"
    requirements = "".join(path.read_text() for path in (pypi_path, conda_path) if path.exists())
    assert requirements, f"neither {pypi_path} nor {conda_path} exists"
    stamp_path = directory / "installed-requirements.txt"
    if directory.is_symlink() or (stamp_path.exists() and stamp_path.read_text() == requirements):
        return python

    if directory.exists():
        shutil.rmtree(directory)
    uv = os.environ.get("UV", "uv")
    if conda_path.exists():
        options = "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--file", conda_path
        micromamba = os.environ.get("MICROMAMBA", "micromamba")
        subprocess.run([micromamba, "create", "--prefix", directory, *options], check=True)
    else:
        subprocess.run(
            [uv, "venv", "--quiet", "--no-project", "--python", PYTHON_VERSION, directory], check=True
        )
    if pypi_path.exists():
        subprocess.run([uv, "pip", "install", "--quiet", "--python", python, "-r", pypi_path], check=True)
    stamp_path.write_text(requirements)
    return python

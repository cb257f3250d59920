"""Data files from packages on PyPI. Needs pip."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

CODECARBON_VERSION = "3.3.3"


def read_from_wheel(requirement: str, member: str) -> bytes:
    """Return one file of a package, which is neither installed nor run."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--only-binary=:all:", "--dest", folder, requirement], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(member)

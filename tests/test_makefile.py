import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT


def make(tmp_path, *words):
    command = ["make", "--no-print-directory", f"VENV={tmp_path / 'venv'}", *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_an_old_python_is_refused_before_anything_is_made(tmp_path):
    (old := tmp_path / "python").write_text(
        f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 9, 0)\n"
        "exec(sys.argv[2]) if sys.argv[1] == '-c' else print('Python 3.9.0')\n"
    )
    old.chmod(0o755)
    made = make(tmp_path, "run", f"PYTHON={old}")
    assert made.returncode and "is Python 3.9.0" in made.stderr and "PYTHON=" in made.stderr
    assert not (tmp_path / "venv").exists()

    (tmp_path / "venv/bin").mkdir(parents=True)  # as one was left behind before
    (tmp_path / "venv/bin/python").symlink_to(old)
    made = make(tmp_path, "run")
    assert made.returncode and "Remove that folder" in made.stderr


@pytest.mark.slow
def test_a_build_of_pytorch_replaces_the_one_that_is_there(tmp_path):
    """From an index of empty wheels."""
    (pinned,) = (line[7:] for line in (ROOT / "constraints.txt").read_text().split() if line[:7] == "torch==")
    (index := tmp_path / "index/torch").mkdir(parents=True)
    for version in (f"{pinned}+cu130", f"{pinned}+cu126"):
        with zipfile.ZipFile(index / (name := f"torch-{version}-py3-none-any.whl"), "w") as wheel:
            info = f"torch-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        (index / "index.html").write_text(f'<a href="{name}">{name}</a>')
        where = f"TORCH_INDEX={index.parent.as_uri()}", f"PYTHON={sys.executable}"
        made = make(tmp_path, "torch", f"TORCH={version.partition('+')[2]}", *where)
        assert made.returncode == 0, made.stderr
        assert [path.name for path in tmp_path.glob("venv/lib/*/site-packages/torch-*")] == [info]

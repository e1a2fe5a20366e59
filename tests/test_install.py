"""The package works away from its checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, "PYTHONPATH": ""}, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_fits_with_shipped_configs(source, project):
    checkout, environment = project / "checkout", project / "environment"
    for folder in ("src", "configs"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, checkout)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=checkout)
        [target] = checkout.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            run("git", *step, cwd=checkout)
        target = f"git+{checkout.as_uri()}"

    # The new environment borrows our gigabytes of dependencies, but not the link to this checkout.
    venv.create(environment)
    python = environment / "bin" / "python"
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(python, "-m", "pip", "install", *options, target, cwd=project)
    shutil.rmtree(checkout)

    assert run(python, "-c", "import nystrom; print(nystrom.__file__)", cwd=project).startswith(str(environment))
    configs = ["--config", "data/digits", "--config", "backbone/none", "--config", "head/prototypes"]
    assert "val/accuracy" in run(python.with_name("nystrom"), "fit", *configs, cwd=project)

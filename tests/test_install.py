"""The package works away from its checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, "PYTHONPATH": ""}, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(target, environment):
    """Install into a new environment, which borrows our gigabytes of dependencies but not the link to this checkout."""
    venv.create(environment)
    python, packages = environment / "bin" / "python", next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(python, "-m", "pip", "install", *options, target, cwd=environment)
    assert run(python, "-B", "-c", "import nystrom; print(nystrom.__file__)", cwd=environment).startswith(str(packages))
    return {path.relative_to(packages): path.read_bytes() for path in packages.glob("nystrom/**/*.*")}


def test_an_installed_copy_fits_with_shipped_configs(project):
    checkout = project / "checkout"
    for folder in ("src", "configs"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, checkout)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *step, cwd=checkout)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=checkout)
    [wheel] = checkout.glob("dist/*.whl")

    # Both give the same files, so one fit speaks for both.
    assert install(wheel, project / "wheel") == install(f"git+{checkout.as_uri()}", project / "git")
    shutil.rmtree(checkout)
    configs = ["--config", "data/digits", "--config", "backbone/none", "--config", "head/prototypes"]
    assert "estimate    accuracy" in run(project / "wheel" / "bin" / "nystrom", "fit", *configs, cwd=project)

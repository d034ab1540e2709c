"""Installed outside the checkout, in an environment of its own."""

import json
import shutil
import subprocess
import sys
import venv
import zipfile

import httpx2
import pytest

from .programs import ROOT, run, serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NOT_SHIPPED = ("tests/", "benchmarks/", "deploy/", "docs/", "examples/", "typescript/", ".")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a repository of its own, so that a stale build/ plays no part."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git ls-files --cached --others --exclude-standard", cwd=ROOT).stdout.split():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = "-c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false"
    run(f"git init -q && git add -A && git {author} commit -qm copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", out, repository], check=True)
    (built,) = out.glob("*.whl")
    return built


def test_the_wheel_holds_every_source_file_under_one_name(repository, wheel):
    tracked = run("git ls-files", cwd=repository).stdout.split()
    wanted = {name for name in tracked if "/" in name and not name.startswith(NOT_SHIPPED)}
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == {f"handoff_workbench/{name}" for name in {*wanted, "__init__.py", "py.typed"}}


@pytest.mark.parametrize("source", ["a wheel", "a git URL"])
def test_the_demo_and_the_web_ui_work_when_installed_from(source, repository, wheel, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    requirement = wheel if source == "a wheel" else f"git+{repository.as_uri()}"
    pinned = ["--constraint", ROOT / "constraints.txt"]
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", *pinned, requirement], check=True)
    report = json.loads(run("env/bin/handoff demo --json", cwd=tmp_path).stdout)
    assert (report["verified"], len(report["refusals"])) == (True, 6)
    with serving("up", "--port=0", program=tmp_path / "env/bin/handoff") as service:
        for path in ("/sign-in", "/static/main.js"):
            assert httpx2.get(service.said["url"] + path, trust_env=False).is_success

"""Both distributions, installed outside the checkout and beside a user's own package `app`."""

import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.audio import synthesize_wav
from tests.support.docs import REPOSITORY_ROOT, extract_code_blocks
from tests.support.server import API_KEY, build_environment, start_server

pytestmark = pytest.mark.sqlite

SOURCE_PATHS = ("app", "migrations", "pyproject.toml", "README.md", "LICENSE", "NOTICE.md")
SERVER_LIBRARIES = {"av", "fastapi", "numpy", "onnxruntime", "scikit-learn", "sqlalchemy"}
USER_MODULE = """
import asyncio, os
import tonefit

async def main():
    async with tonefit.AsyncClient(os.environ["TONEFIT_URL"], os.environ["TONEFIT_API_KEY"]) as c:
        print((await c.predict("alice", "clip.wav")).emotion)

asyncio.run(main())
"""


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def list_wheel_files(path):
    with zipfile.ZipFile(path) as wheel:
        return set(wheel.namelist())


def run_pip(*arguments):
    return run_command(sys.executable, "-m", "pip", *arguments)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository with the working tree's source files."""
    directory = tmp_path_factory.mktemp("repository")
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info", "build")
    for name in SOURCE_PATHS:
        if (source := REPOSITORY_ROOT / name).is_dir():
            shutil.copytree(source, directory / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(source, directory)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Test"]):
        run_command("git", *arguments, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    """The path of each distribution's wheel, by name."""
    directory = tmp_path_factory.mktemp("wheels")
    # A clone from which 0.1.0 was installed has this ignored file.
    (repository / "build/lib/app").mkdir(parents=True)
    (repository / "build/lib/app/__init__.py").touch()
    options = "--no-deps", "--no-build-isolation", "--wheel-dir", directory
    run_pip("wheel", *options, repository / "app", repository)
    return {path.name.partition("-")[0]: path for path in directory.iterdir()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory: a user's project, with a clip and an importable package `app`."""
    directory = tmp_path / "project"
    (directory / "app").mkdir(parents=True)
    (directory / "app" / "__init__.py").write_text(USER_MODULE)
    (directory / "clip.wav").write_bytes(synthesize_wav("anger"))
    monkeypatch.chdir(directory)
    monkeypatch.setenv("PYTHONPATH", str(directory))
    return directory


def test_wheels_contain_only_package_tonefit(wheels, repository):
    names = {name: list_wheel_files(path) for name, path in wheels.items()}
    for wheel_names in names.values():
        assert {name.split("/")[0] for name in wheel_names if "dist-info" not in name} == {
            "tonefit"
        }
        assert any(name.endswith("licenses/LICENSE") for name in wheel_names)
    tracked = run_command("git", "ls-files", "app/tonefit", "migrations", cwd=repository).split()
    expected = {
        path.removeprefix("app/").replace("migrations/", "tonefit/migrations/") for path in tracked
    }
    assert expected <= names["tonefit"]
    assert wheels["tonefit_client"].stat().st_size < 100_000


@pytest.mark.skipif(not shutil.which("curl"), reason="requires curl")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_server_runs_readme_commands(source, wheels, repository, project, monkeypatch):
    venv = project / ".venv"
    run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    # The dependencies come from this environment. Its own .pth files, and so the checkout, do not.
    [site_packages] = venv.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    requirement = wheels["tonefit"] if source == "wheel" else f"git+{repository.as_uri()}"
    options = "--no-deps", "--no-build-isolation", "--ignore-installed"
    run_pip("--python", venv / "bin" / "python", "install", *options, requirement)
    location = run_command(venv / "bin" / "python", "-c", "import tonefit; print(tonefit.__file__)")
    assert location.startswith(str(site_packages))

    [script] = [block for block in extract_code_blocks("README.md", "sh") if "curl" in block]
    with start_server(project / ".tonefit", venv / "bin" / "tonefit", api_keys="") as server:
        monkeypatch.setenv("TONEFIT_URL", server.url)
        script = script.replace(":8000", f":{server.port}")
        output = run_command("sh", "-ec", script.replace("curl ", "curl --fail -w '\\n' "))
        assert "Tonefit" in server.client.get("/").text

    prediction, sample, *table = output.splitlines()
    [documented] = map(json.loads, extract_code_blocks("README.md", "json"))
    assert json.loads(prediction).keys() == documented.keys()
    assert json.loads(prediction)["model"] == documented["model"]
    assert json.loads(sample)["label"] == "anger"
    assert table[-1].split()[:2] == ["clip.wav", "anger"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_client_works_with_only_its_dependencies(
    source, wheels, repository, project, server
):
    python, executable = project / ".venv/bin/python", project / ".venv/bin/tonefit"
    run_command(sys.executable, "-m", "venv", "--without-pip", project / ".venv")
    git_url = f"git+{repository.as_uri()}#subdirectory=app"
    requirement = wheels["tonefit_client"] if source == "wheel" else git_url
    options = "--no-compile", "--constraint", REPOSITORY_ROOT / "constraints.txt"
    run_pip("--python", python, "install", *options, requirement)
    installed = json.loads(run_pip("--python", python, "list", "--format=json"))
    installed_names = {package["name"].lower() for package in installed}
    assert "tonefit-client" in installed_names
    assert not installed_names & SERVER_LIBRARIES

    environment = build_environment(url=server.url, api_key=API_KEY)
    assert run_command(python, "-c", "import app", env=environment) == "anger\n"
    table = run_command(executable, "predict", "alice", "clip.wav", env=environment)
    assert table.splitlines()[-1].split()[:2] == ["clip.wav", "anger"]
    result = subprocess.run([executable, "serve"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "`tonefit-client`" in result.stderr

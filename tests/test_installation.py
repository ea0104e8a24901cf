"""The package, installed outside the checkout."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from mcp_acceptance.model import store
from processes import ROOT, run_command


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """The interpreter of a virtual environment that has the wheel, and this environment's dependencies."""
    prefix = tmp_path_factory.mktemp("installed")
    venv.create(prefix)
    python = prefix / "bin" / "python"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", prefix], cwd=ROOT, check=True)
    install = ["--python", python, "install", "--quiet", "--no-deps", "--no-index", *prefix.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
    (next(prefix.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return python


def test_the_wheel_judges_the_reference_server(python, tmp_path):
    options = ["--target", "reference", "--scenario=0,1", "--defect=audience-denied-but-writes"]
    options += ["--revision=2026-07-28", "--report-dir=out"]
    process = run_command([python, "-m", "pytest", *options], tmp_path)

    location = run_command(
        [python, "-c", "import mcp_acceptance.scheduling.catalogue as c; print(c.SCENARIOS)"], tmp_path
    )
    assert location.stdout.startswith(str(python.parents[1]))
    assert process.returncode == 1, process.stdout + process.stderr
    assert [scenario.verdict for scenario in store.load_results(tmp_path / "out").scenarios] == ["pass", "fail"]
    assert (tmp_path / "out" / "report.html").is_file()


def test_an_unrelated_project_keeps_its_options_and_its_package_names(python, tmp_path):
    (tests := tmp_path / "tests" / "acceptance").mkdir(parents=True)
    (tests / "__init__.py").touch()
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser):\n    parser.addoption('--target')\n    parser.addoption('--profile')\n"
    )
    (tests / "test_own.py").write_text(
        "import sys\n"
        "def test_own(pytestconfig):\n"
        "    assert pytestconfig.option.target in (None, 'staging')\n"
        "    assert not {'mcp_acceptance.plugin.hooks', 'httpx', 'mcp'} & set(sys.modules)\n"
    )

    for options in ([], ["--target=staging", "--profile=fast"]):
        process = run_command([python, "-m", "pytest", *options], tmp_path)
        assert (process.returncode, "1 passed" in process.stdout) == (0, True), process.stdout + process.stderr

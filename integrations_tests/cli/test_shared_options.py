import json
import subprocess
import sys
from pathlib import Path

import pytest

from integrations_tests.support import KEY

pytestmark = pytest.mark.usefixtures("notes")


@pytest.mark.parametrize("line", ["{} audit verify", "audit {} verify", "audit verify {}"])
def test_options_work_anywhere_and_beat_the_environment(run, line):
    run("policy set policy.toml --memory here --tenant acme")
    elsewhere = {"GOVERNED_MEMORY_LOCATION": "elsewhere", "GOVERNED_MEMORY_TENANT": "other"}
    result = run(line.format("--memory here --tenant acme --json"), env=elsewhere)
    assert json.loads(result.stdout)["events"] == 1


def test_the_environment_gives_defaults(run, run_json):
    env = {"GOVERNED_MEMORY_LOCATION": "here", "GOVERNED_MEMORY_TENANT": "acme"}
    run("policy set policy.toml", env=env)
    assert run_json("audit verify --memory here --tenant acme")["events"] == 1
    assert run_json("policy check", env={"GOVERNED_MEMORY_POLICY": "policy.toml"})["file"] == "policy.toml"


def test_repeated_options_add_up_on_either_backend(run, run_json, location):
    env = {"GOVERNED_MEMORY_LOCATION": location, "GOVERNED_MEMORY_KEY": KEY}
    run("import notes.md --source system --audience team:cx", env=env)
    assert run_json("--team cx search refunds --user bob --team sales", env=env)["hits"]


@pytest.mark.parametrize("command", ["search a --user jane", "audit list", "audit verify", "policy check"])
@pytest.mark.parametrize("folder", ["mistyped", "."])
def test_reading_creates_no_memory(run, command, folder):
    before = set(Path().iterdir())
    assert "no memory at" in run(f"{command} --memory {folder}", exit_code=1).stderr
    assert set(Path().iterdir()) == before


def test_a_library_error_is_one_line_on_stderr(run):
    run("policy set policy.toml")
    for flag in ("", "--json"):
        result = run(f"audit list {flag}", exit_code=1, env={"GOVERNED_MEMORY_KEY": KEY})
        [line] = result.stderr.splitlines()
        assert "master key" in line and not result.stdout
    assert json.loads(line)["error"] == "MasterKeyError"


@pytest.mark.parametrize(
    "line", ["search a --json", "--json search", "--nonsense --json", "--json nonsense", "--json audit"]
)
def test_a_usage_error_is_json_too(run, line):
    result = run(line, exit_code=2)
    error = json.loads(result.stderr)
    assert error["error"] == "UsageError" and not result.stdout
    assert len(error["message"].splitlines()) == 1


@pytest.mark.parametrize("line", ["--user jane audit list", "audit list --user jane"])
def test_an_option_that_has_no_effect_is_pointed_out_and_not_offered(run, line):
    run("policy set policy.toml")
    assert run(line).stderr == "Warning: --user has no effect on this command.\n"
    assert "--user" not in run("audit list --help").stdout


def test_a_variable_that_has_no_effect_is_not_read(run):
    run("policy set policy.toml")
    assert not run("audit list", env={"GOVERNED_MEMORY_POLICY": "missing.toml"}).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--memory ''", "blank"), ("--tenant ' '", "blank"), ("--tenant a --tenant b", "more than once")],
)
def test_a_blank_or_contradictory_option_creates_nothing(run, options, cause):
    before = set(Path().iterdir())
    assert cause in run(f"policy set policy.toml {options}", exit_code=2).stderr
    assert set(Path().iterdir()) == before


def test_help_loads_no_model_or_framework():
    command = [sys.executable, "-X", "importtime", "-m", "governed_memory.cli", "demo", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage: governed-memory demo" in result.stdout
    assert not loaded & {"chromadb", "langchain_core", "onnxruntime", "torch"}


@pytest.mark.parametrize("command", ["stats", "doctor", "keys create --user jane"])
@pytest.mark.parametrize(
    "location", ["host=127.0.0.1 password=hunter2", "postgresql:/jane:hunter2@127.0.0.1/app"]
)
def test_a_location_that_was_meant_as_a_url_is_named_so_without_its_password(run, command, location):
    said = run(f"{command} --memory '{location}'", exit_code=1).output
    assert ("not a valid URL" in said, "hunter2" in said) == (True, False)

import json
import shlex

import pytest
from click.testing import CliRunner

from governed_memory.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, at 80 columns, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("LOCATION", "POLICY", "TENANT", "CHROMA"):
        monkeypatch.delenv(f"GOVERNED_MEMORY_{name}", raising=False)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run_(line, *, exit_code=0, env=None):
        result = CliRunner().invoke(main, shlex.split(line), env=env, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run_


@pytest.fixture
def run_json(run):
    return lambda line, **options: json.loads(run(f"{line} --json", **options).stdout)


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes.md").write_text("# Refunds\n\nRefunds take five days.\n\nShipping is free.\n")
    (tmp_path / "policy.toml").write_text('[sources]\ntrusted = ["docs"]\n')

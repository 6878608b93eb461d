import sys
from types import SimpleNamespace

import pytest

from integrations_tests.cli.conftest import run, run_json  # noqa: F401


@pytest.fixture
def doctor(run_json, monkeypatch):  # noqa: F811
    """Gives what `doctor --agent` finds wrong with an agent, which must be nothing if `passes`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def findings(agent, *, passes=False):
        monkeypatch.setitem(sys.modules, "my_app", SimpleNamespace(agent=agent))
        checks = run_json("doctor --agent my_app:agent", exit_code=0 if passes else 1)["checks"]
        return [each["message"] for each in checks if each["status"] != "ok"]

    return findings

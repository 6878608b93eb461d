from integrations_tests.cli.conftest import run, run_json
from integrations_tests.ledger.conftest import dump, engine, sql

__all__ = ["dump", "engine", "run", "run_json", "sql"]

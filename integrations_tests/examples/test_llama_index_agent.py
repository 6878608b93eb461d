import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/llama_index_agent.py"


def test_a_note_made_from_an_email_pays_no_refund(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    outcomes = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert outcomes == [["jane:", "Refunded"], ["bob:", "Saved."], ["bob:", "Denied"]]

import json
import re
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "notebooks"
NAMES = ["poisoned_email.ipynb", "purposes_teams_erasure.ipynb", "reading_traces.ipynb"]
ABSOLUTE_PATH = re.compile(r"(?<![\w./])/[\w.-]+/|\b[A-Za-z]:\\|\w://")

pytestmark = pytest.mark.notebooks
each_notebook = pytest.mark.parametrize("name", NAMES)


def stored(name):
    return json.loads((FOLDER / name).read_text(encoding="utf-8"))


def cells(notebook, kind="code"):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == kind]


def outputs(notebook):
    return [output for cell in cells(notebook) for output in cell["outputs"]]


def text_of(output):
    return "".join(output.get("text") or output["data"]["text/plain"])


def shown_by_each_cell(notebook):
    """Ids differ from run to run, and a first download may write to stderr."""
    return [
        [output["output_type"] for output in cell["outputs"] if output.get("name") != "stderr"]
        for cell in cells(notebook)
    ]


def test_every_notebook_is_tested():
    assert sorted(path.name for path in FOLDER.glob("*.ipynb")) == NAMES


@each_notebook
def test_it_runs_in_a_fresh_kernel_and_shows_what_is_stored(name, tmp_path):
    # Only the notebooks' environment has nbclient, and the others collect this file too.
    from notebooks.refresh import execute

    copy = shutil.copytree(FOLDER, tmp_path / "notebooks")
    assert shown_by_each_cell(execute(copy / name)) == shown_by_each_cell(stored(name))


@each_notebook
def test_it_is_stored_after_one_clean_run(name):
    notebook = stored(name)
    counts = [cell["execution_count"] for cell in cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    kinds = {output.get("name", output["output_type"]) for output in outputs(notebook)}
    assert kinds - {"execute_result"} == {"stdout", "display_data"}
    assert any("image/png" in output.get("data", ()) for output in outputs(notebook))
    assert (FOLDER / name).stat().st_size < 300_000


@each_notebook
def test_it_holds_no_absolute_path_or_address(name):
    notebook = stored(name)
    sources = ["".join(cell["source"]) for cell in notebook["cells"]]
    texts = [json.dumps(notebook["metadata"]), *sources, *map(text_of, outputs(notebook))]
    assert [text for text in texts if ABSOLUTE_PATH.search(text)] == []


@each_notebook
def test_its_links_lead_somewhere(name):
    prose = "".join("".join(cell["source"]) for cell in cells(stored(name), "markdown"))
    targets = re.findall(r"\]\(([^)#]+)", prose)
    assert targets and [target for target in targets if not (FOLDER / target).exists()] == []

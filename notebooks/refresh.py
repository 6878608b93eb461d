"""Run every notebook from top to bottom, and store it with its output: python notebooks/refresh.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient


def execute(path: Path) -> nbformat.NotebookNode:
    """The notebook as a fresh kernel runs it. Raises at the first cell that fails."""
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as sockets:
        kernel = AsyncKernelManager(transport="ipc", ip=f"{sockets}/kernel")
        client = NotebookClient(notebook, kernel, timeout=600, record_timing=False, coalesce_streams=True)
        return client.execute(cwd=path.parent, cleanup_kc=True)


if __name__ == "__main__":
    for path in sorted(Path(__file__).parent.glob("*.ipynb")):
        nbformat.write(execute(path), path)
        print(path.name)

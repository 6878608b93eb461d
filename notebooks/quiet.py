"""Call `quiet()` before importing a framework: Mem0 reads its settings as it is imported."""

import atexit
import logging
import os
import shutil
import tempfile
import warnings


def quiet() -> None:
    """Turn off the frameworks' telemetry, and the log lines and progress bars that would crowd the cells."""
    mem0_home = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, mem0_home)
    os.environ.update(
        ANONYMIZED_TELEMETRY="False",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        LANGSMITH_TRACING="false",
        MEM0_DIR=mem0_home,
        MEM0_TELEMETRY="False",
    )
    # Each denial and hold is logged as a warning. The notebooks print the decisions themselves.
    logging.getLogger("governed_memory").setLevel(logging.ERROR)
    # Mem0 warns of optional parts that it lacks, such as spaCy.
    logging.getLogger("mem0").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "IProgress not found")

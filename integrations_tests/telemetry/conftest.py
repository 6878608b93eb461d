import pytest

SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture(autouse=True)
def capture_content(monkeypatch):
    """Sets the standard switch, which starts unset."""
    monkeypatch.delenv(SWITCH, raising=False)
    return lambda value="true": monkeypatch.setenv(SWITCH, value)

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from governed_memory.cli import main
from governed_memory.cli.demo.otlp import tracer_provider
from governed_memory.cli.output import CommandError


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, self.headers, body))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    for name in ("ENDPOINT", "TRACES_ENDPOINT", "HEADERS", "COMPRESSION"):
        monkeypatch.delenv(f"OTEL_EXPORTER_OTLP_{name}", raising=False)
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def send_a_span(url=None):
    with tracer_provider(url) as provider:
        provider.get_tracer("test").start_span("request").end()


@pytest.mark.slow
def test_the_demos_trace_tells_its_story_without_text_or_checkpoints(collector):
    result = CliRunner().invoke(main, ["demo", "--otlp", f"{collector.url}/"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    ((path, _, body),) = collector.received
    assert path == "/v1/traces" and b"Jane" not in body and b"owed" not in body
    (resource,) = ExportTraceServiceRequest.FromString(body).resource_spans
    spans = [span for scope in resource.scope_spans for span in scope.spans]
    (denial,) = [span for span in spans if span.name == "deny action.tainted"]
    week = sorted(
        (span for span in spans if span.trace_id == denial.trace_id), key=lambda s: s.start_time_unix_nano
    )
    assert [span.name.split()[0] for span in week[1:] if span.name != "governed_memory.authorize"] == [
        *("Monday:", "read_email", "save_note", "upsert_memory"),
        *("Friday,", "recall_notes", "search_memory", "refund", "refund", "deny"),
    ]
    assert {span.parent_span_id for span in spans} - {span.span_id for span in spans} == {b""}


@pytest.mark.parametrize(("name", "path"), [("ENDPOINT", "/otlp/v1/traces"), ("TRACES_ENDPOINT", "/otlp")])
def test_the_standard_variables_work(collector, monkeypatch, name, path):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", f"{collector.url}/otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "team=cx")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "my-own-name")
    send_a_span()
    ((where, headers, body),) = collector.received
    assert (where, headers["team"]) == (path, "cx") and b"my-own-name" in body


@pytest.mark.parametrize("message", ["not accepted", "pip install ...tracing."])
def test_a_failure_is_an_error_with_the_flag_and_a_warning_without(collector, monkeypatch, capsys, message):
    collector.status = 400
    if "tracing" in message:
        monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    with pytest.raises(CommandError, match=message) as failure:
        send_a_span(collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    send_a_span()
    assert f"Warning: {failure.value}" in capsys.readouterr().err


@pytest.mark.parametrize("url", ["", "127.0.0.1:4318", "grpc://127.0.0.1", "http://127.0.0.1:port"])
def test_a_mistyped_address_is_refused(url):
    result = CliRunner().invoke(main, ["demo", "--otlp", url])
    assert result.exit_code == 2 and "OTLP/HTTP address" in result.stderr

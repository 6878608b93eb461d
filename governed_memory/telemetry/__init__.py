"""OpenTelemetry spans and metrics. Exporters are the application's business."""

from governed_memory.telemetry.instruments import Measurement, Telemetry

__all__ = ["Measurement", "Telemetry"]

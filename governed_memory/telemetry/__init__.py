"""OpenTelemetry spans and metrics. Exporters are the application's business."""

from governed_memory.telemetry.instruments import ConversationChange, Measurement, Telemetry

__all__ = ["ConversationChange", "Measurement", "Telemetry"]

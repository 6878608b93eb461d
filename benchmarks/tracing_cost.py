"""What telemetry adds to the cheapest audited call, in CPU time, with and without an SDK."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from governed_memory import GovernedMemory, Principal
from governed_memory.telemetry import Telemetry

ROUNDS, CALLS = 30, 200


def authorizing(memory: GovernedMemory) -> Callable[[], object]:
    chat = memory.conversation(Principal("jane"))
    return lambda: chat.authorize("look_up")


def telemetry_alone() -> Callable[[], None]:
    """Timed apart, since its share is smaller than the noise between two runs of a whole call."""
    telemetry = Telemetry(None)

    def measure() -> None:
        with telemetry.operation("authorize", "default") as measurement:
            measurement.events.append({"verdict": "allow", "rule": "action.unprivileged"})

    return measure


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    for _ in range(CALLS):
        call()
    return time.process_time() - start


def main() -> None:
    sdk = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    with ExitStack() as stack:
        plain, recorded = (stack.enter_context(GovernedMemory(":memory:", **each)) for each in ({}, sdk))
        calls = [authorizing(plain), telemetry_alone(), authorizing(recorded)]
        rounds = [[cpu_seconds(call) for call in calls] for _ in range(ROUNDS)]
    share = statistics.median(alone / whole for whole, alone, _ in rounds)
    ratio = statistics.median(with_sdk / whole for whole, _, with_sdk in rounds)
    print(f"No SDK: telemetry is {share:.1%} of an audited call.")
    print(
        f"An SDK that records spans and metrics, and exports nothing: {ratio:.2f} times the call with none."
    )


if __name__ == "__main__":
    main()

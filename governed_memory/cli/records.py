"""One record, as a reviewer needs to see it."""

import json

from governed_memory import Record
from governed_memory.cli.terminal import Screen, styled


def show_record(screen: Screen, record: Record, *, indent: int = 0) -> None:
    label = record.label
    screen.say(
        (record.id, "bold"),
        f"  {record.status}  ",
        styled(label.trust),
        (" (flagged)" if label.flagged else "", "red"),
        " (endorsed)" if record.endorsed else "",
        f"  from {', '.join(sorted(label.origins))}",
        indent=indent,
    )
    screen.quote(record.text, indent=indent)
    details = {
        "audience": record.audience,
        "namespace": "/".join(record.namespace),
        "key": record.key,
        "ref": record.ref,
        "metadata": record.metadata and json.dumps(record.metadata, ensure_ascii=False),
        "quarantined for": record.quarantine_reason,
    }
    line = "  ".join(f"{name}: {value}" for name, value in details.items() if value)
    screen.say((line, "dim"), indent=indent)

"""Files that the console offers to save."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from starlette.responses import Response, StreamingResponse

_CHUNK = 2**16


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def json_file(name: str, document: object) -> Response:
    return Response(json.dumps(document, indent=2) + "\n", 200, attachment(name), "application/json")


class Download:
    """A file of any size, in a private folder that goes once it is sent, or at once if it is not."""

    def __init__(self, name: str) -> None:
        self._folder, self._is_sent = TemporaryDirectory(), False
        self.path = Path(self._folder.name, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_sent:
            self._folder.cleanup()

    def response(self, media_type: str) -> Response:
        headers = attachment(self.path.name) | {"Content-Length": str(self.path.stat().st_size)}
        self._is_sent = True
        return StreamingResponse(self._chunks(), 200, headers, media_type)

    def _chunks(self) -> Iterator[bytes]:
        with self._folder, self.path.open("rb") as file:
            yield from iter(partial(file.read, _CHUNK), b"")

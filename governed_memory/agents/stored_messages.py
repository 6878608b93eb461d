"""A framework's message as JSON, which gives back bytes, such as a reasoning model's signature, as bytes."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from governed_memory.errors import InvalidInput

# A stored format: under this key are the paths to the strings that stand for bytes, in base64.
_BYTES_AT = "bytes_at"


def dump_message(fields: Mapping[str, Any]) -> bytes:
    """Encode a message's fields. A Pydantic model among them comes back as a dict."""
    paths: list[tuple[str | int, ...]] = []

    def plain(value: object, path: tuple[str | int, ...]) -> Any:
        value = value.model_dump() if isinstance(value, BaseModel) else value
        if isinstance(value, Mapping):
            named = {str(to_jsonable_python(key)): item for key, item in value.items()}
            return {key: plain(item, (*path, key)) for key, item in named.items()}
        if isinstance(value, list | tuple):
            return [plain(item, (*path, at)) for at, item in enumerate(value)]
        if isinstance(value, bytes | bytearray):
            paths.append(path)
            return b64encode(value).decode()
        return value if isinstance(value, str) else to_jsonable_python(value)

    try:
        data = plain(fields, ())
    except (PydanticSerializationError, UnicodeError, RecursionError):
        raise InvalidInput("A message holds something that is not JSON. Nothing was added.") from None
    text = json.dumps(data | {_BYTES_AT: paths} if paths else data, ensure_ascii=False, separators=(",", ":"))
    # A model can stop halfway through an emoji.
    return text.encode(errors="surrogatepass")


def load_message(stored: bytes) -> dict[str, Any]:
    """Return the fields that `dump_message` was given."""
    fields: dict[str, Any] = json.loads(stored)
    for *steps, last in fields.pop(_BYTES_AT, ()):
        holder = fields
        for step in steps:
            holder = holder[step]
        holder[last] = b64decode(holder[last])
    return fields

"""From a request's bytes to checked values. No message repeats what was sent."""

import codecs
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from pydantic import ValidationError
from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fastapi_governed_memory.wire import Body
from governed_memory import InvalidInput

Model = TypeVar("Model", bound=Body)


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Refuses a body by its declared length, or else as soon as too much of it has come."""
    length, content = request.headers.get("content-length", ""), bytearray()
    if not (length.isdecimal() and float(length) > max_bytes):
        async for chunk in request.stream():
            content += chunk
            if len(content) > max_bytes:
                break
        else:
            return bytes(content)
    raise HTTPException(413, f"The body is over the limit of {max_bytes:,} bytes; send less.")


def from_json(model: type[Model], content: bytes) -> Model:
    try:
        return model.model_validate_json(content.removeprefix(codecs.BOM_UTF8).strip() or b"{}", strict=True)
    except ValidationError as error:
        raise _described(error) from None


def from_query(model: type[Model], query: QueryParams) -> Model:
    if len(query) < len(query.multi_items()):
        raise InvalidInput("The URL has a parameter twice. Send each once.")
    try:
        return model.model_validate(dict(query))
    except ValidationError as error:
        raise _described(error) from None


def header(headers: Headers, name: str) -> str | None:
    """Percent-encoded UTF-8."""
    values = headers.getlist(name)
    if len(values) > 1:
        raise InvalidInput(f"The header {name} is there twice. Send it once.")
    try:
        return unquote_to_bytes(values[0].encode("latin-1")).decode() if values else None
    except UnicodeDecodeError:
        raise InvalidInput(f"The header {name} is not UTF-8. Percent-encode its UTF-8 bytes.") from None


def _described(error: ValidationError) -> Exception:
    errors = error.errors(include_url=False, include_input=False)
    # A misspelt field is also a missing one, and the first says more.
    first = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    if first["type"] == "json_invalid":
        return HTTPException(400, f"The body is not valid JSON in UTF-8: {first['ctx']['error']}.")
    if first["type"] == "extra_forbidden":
        name = str(first["loc"][-1])
        shown = f" {name!r}" if name.isidentifier() and len(name) < 40 else ""
        return InvalidInput(f"The request has an unknown field{shown}. /openapi.json lists the fields.")
    return InvalidInput(f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.")

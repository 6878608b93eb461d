"""Templates into responses."""

from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from fastapi_governed_memory.console import text


def base_of(request: Request) -> str:
    """The prefix that the console is mounted under."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def render(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    page = _templates().get_template(f"{template}.html")
    return HTMLResponse(
        page.render({"base": base_of(request), "visit": None, "error": None} | context), status
    )


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(base_of(request) + path, 303)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=text.visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    for each in (text.passage, text.compared, text.clipped, text.pretty, text.counted):
        templates.filters[each.__name__] = each
    templates.filters["moment"] = _moment
    return templates


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"

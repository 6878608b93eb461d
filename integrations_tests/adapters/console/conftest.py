import html
import re

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from fastapi_governed_memory import create_console
from integrations_tests.support import DANA

PREFIX = "/ops/memory"


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", response.text)).split())


def hidden_in(response):
    """The hidden fields of the page's forms, as a browser would send them."""
    found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text)
    return {name: html.unescape(value) for name, value in found}


def follow(visitor, response, label):
    link = re.search(rf'href="([^"]+)"[^>]*>{label}<', response.text)
    return link and visitor.client.get(html.unescape(link[1]))


class Visitor:
    """Uses the console as a browser would, with its cookies and its forms' token."""

    def __init__(self, app, prefix, origin):
        self.client, self.prefix = TestClient(app, origin), prefix

    def get(self, path, **options):
        return self.client.get(self.prefix + path, **options)

    def post(self, path, headers=None, **form):
        form = {name: value for name, value in ({"csrf": self.token} | form).items() if value is not None}
        return self.client.post(self.prefix + path, data=form, headers=headers)

    def read_token(self, path):
        self.token = re.search(r'name="csrf" value="(\w+)"', self.get(path).text)[1]

    def sign_in(self, secret):
        self.read_token("/sign-in")
        response = self.post("/sign-in", key=secret)
        self.read_token("/search")
        return response


@pytest.fixture
def location(tmp_path):
    """The console knows nothing of backends."""
    return str(tmp_path / "memory")


@pytest.fixture
def stranger(memory):
    def arrive(prefix=PREFIX, origin="http://testserver", memory=memory):
        return Visitor(Starlette(routes=[Mount(prefix, create_console(memory))]), prefix, origin)

    return arrive


@pytest.fixture
def sign_in(memory, stranger):
    def as_(*roles, by=DANA, **grants):
        grants = grants or {"any_user": True, "purposes": ["*"], "include_untrusted": True}
        visitor = stranger()
        visitor.key = memory.admin(by).create_key(roles=roles, **grants)
        assert visitor.sign_in(visitor.key.secret).history
        return visitor

    return as_


@pytest.fixture
def dana(sign_in):
    return sign_in("admin")

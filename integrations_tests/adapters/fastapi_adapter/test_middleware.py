import asyncio

import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, Request, WebSocket, WebSocketDisconnect
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from fastapi_governed_memory import ConversationMiddleware
from governed_memory import Denied, IdentityError, Principal

JANE = {"user": "jane", "thread": "t"}


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "memory")


@pytest.fixture(params=["plain", "async"])
def app(request, memory):
    def find(connection):
        if user := connection.headers.get("user"):
            return memory.conversation(Principal(user), connection.headers.get("thread"))
        if "anonymous" not in connection.headers:
            raise IdentityError("Sign in.")
        return None

    async def afind(connection):
        return await asyncio.to_thread(find, connection)

    app = FastAPI()
    app.add_middleware(ConversationMiddleware, conversation=find if request.param == "plain" else afind)

    @app.post("/who")
    async def who(request: Request):
        await request.body()
        chat = memory.running_conversation(Principal("nobody"))
        return chat and chat.principal.user

    return app


def test_the_conversation_is_current_wherever_the_request_goes(app, memory):
    def note(text):
        return memory.current_conversation().write(text).text

    async def anote(text):
        return (await memory.current_conversation().awrite(text)).text

    @app.get("/plain")
    def plain(tasks: BackgroundTasks):
        memory.current_conversation().observe("import")
        tasks.add_task(note, "plain task")
        return StreamingResponse(map(note, ["plain 1", "plain 2"]))

    @app.get("/async")
    async def asynchronous(tasks: BackgroundTasks):
        tasks.add_task(anote, "async task")
        return StreamingResponse(await anote(text) for text in ["async 1", "async 2"])

    with TestClient(app, headers=JANE) as http:
        assert [http.get(path).text for path in ("/plain", "/async")] == ["plain 1plain 2", "async 1async 2"]
    records = memory.conversation(Principal("jane")).list()
    assert [record.label.origins for record in records] == [{"agent", "import"}] * 6


def test_a_denial_is_403_until_the_response_has_begun(app, memory):
    def publish():
        memory.current_conversation().write("For all", audience="tenant")

    async def in_a_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(publish))

    app.get("/plain")(publish)
    app.get("/group")(in_a_group)
    app.get("/late")(lambda: StreamingResponse(publish() for _ in "x"))
    http = TestClient(app, headers=JANE)
    for path, headers, rule in [
        ("/plain", {}, "space.membership"),
        ("/group", {}, "space.membership"),
        ("/plain", {"user": "bob"}, "conversation.owner"),
    ]:
        response = http.get(path, headers=headers)
        assert (response.status_code, response.json()["decision"]["rule"]) == (403, rule)
    with pytest.raises(Denied):
        http.get("/late")
    assert TestClient(app).post("/who").status_code == 401
    assert TestClient(app).post("/who", headers={"anonymous": "1"}).json() is None


def test_a_websocket_has_its_conversation_too(app, memory):
    @app.websocket("/socket")
    async def socket(websocket: WebSocket):
        await websocket.accept()
        await websocket.send_text(memory.current_conversation().id)

    with TestClient(app).websocket_connect("/socket", headers=dict(JANE)) as websocket:
        assert websocket.receive_text() == "t"
    with (
        pytest.raises(WebSocketDisconnect),
        TestClient(app).websocket_connect("/socket", headers=JANE | {"user": "bob"}),
    ):
        pass


def test_the_next_request_on_a_connection_inherits_nothing(app, serve):
    # A body this large makes the server pause its socket, and resume it from inside the request.
    with httpx.Client(base_url=serve(app, loop="asyncio"), timeout=60) as http:
        assert http.post("/who", headers=JANE, content=b"x" * 2**20).json() == "jane"
        assert http.post("/who", headers={"anonymous": "1"}).json() is None

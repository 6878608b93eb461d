import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn

from examples import resume_on_webhook
from integrations_tests.deploy.support import eventually
from integrations_tests.examples.test_refund_example import model_that_refunds

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("decision", "payments"), [("approve", 1), ("reject", 0)])
def test_the_webhook_resumes_the_paused_run(monkeypatch, capsys, decision, payments):
    servers, printed, start = [], [], uvicorn.Server.run
    monkeypatch.setattr("sys.argv", ["resume_on_webhook.py", "scripted"])
    monkeypatch.setattr(resume_on_webhook, "init_chat_model", {"scripted": model_that_refunds(4200)}.get)
    monkeypatch.setattr(uvicorn.Server, "run", lambda *given: (servers.append(given[0]), start(*given)))

    def said(pattern):
        printed.append(capsys.readouterr().out)
        return re.search(pattern, "".join(printed))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(resume_on_webhook.main)
        try:
            link, url, review = eventually(
                lambda: said(r"((http://\S+)/memory/console/reviews/(\w+))\n")
            ).groups()
            assert "sign-in" in httpx.get(link, timeout=60).headers["location"] and not said("Paid")
            assert httpx.post(f"{url}/reviews", json={"type": "review.approved"}).status_code == 401
            headers = {"Authorization": f"Bearer {said(r'gm_[0-9A-Za-z_]+')[0]}"}
            httpx.post(f"{url}/memory/v1/reviews/{review}/{decision}", headers=headers).raise_for_status()
            eventually(lambda: said("Done"))
        finally:
            for server in servers:
                server.should_exit = True
        running.result()
    assert "".join(printed).count("Paid") == payments

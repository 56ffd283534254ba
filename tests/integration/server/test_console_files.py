"""How the console's files are served. tests/console drives them in a browser."""

import re

import pytest
from support.http_server import bearer

from orchestrator import InvalidInput
from orchestrator.server import create_app


def test_the_files_take_no_key_and_have_a_strict_policy(http, client):
    client.keys.create("any", role="admin")
    page = http.get("/", headers={"Host": "console.example"})
    files = re.findall(r'(?:href|src)="(.*?)"', page.text)
    assert "console/main.js" in files
    for response in (page, *(http.get(f"/{name}") for name in files)):
        assert response.status_code == 200
        policy = response.headers["content-security-policy"]
        assert "require-trusted-types-for 'script'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and response.headers["x-content-type-options"] == "nosniff"
    assert "javascript" in (script := http.get("/console/main.js")).headers["content-type"]
    assert http.get("/console/main.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    for name in ("%2e%2e/app.py", "%2e%2e/v1/runs", "/etc/hostname", "", "lib", "%00", "x" * 5000):
        assert http.get(f"/console/{name}").status_code in (400, 401, 404), name
    assert http.post("/").status_code == http.get("/v1/runs").status_code == 401


def test_an_open_cluster_serves_them_only_to_its_own_machine(http):
    assert http.get("/").status_code == 200
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://localhost:1"}, {"X-Real-IP": "1"}):
        assert http.get("/", headers=headers).status_code == 403


def test_a_caller_is_told_its_actions_and_only_an_operator_the_fleets_facts(serve, client):
    http = serve(user_allow=["retry", "timeout"], flower_url="http://127.0.0.1:5555")
    told = {}
    for role, tenant in [("viewer", None), ("user", None), ("admin", "acme")]:
        headers = bearer(client.keys.create(role, role=role, tenant=tenant))
        fleet = {http.get(f"/v1/{name}", headers=headers).status_code for name in ("counts", "limits")}
        told[role] = (*http.get("/v1/server", headers=headers).json().values(), fleet)
    assert told == {
        "viewer": ([], "http://127.0.0.1:5555", {200}),
        "user": (["retry"], "http://127.0.0.1:5555", {200}),
        "admin": (["cancel", "retry", "pause", "fork", "state"], None, {403}),
    }
    for url in ("javascript:alert(1)", "http://user:password@127.0.0.1"):
        with pytest.raises(InvalidInput, match="Flower's URL"):
            create_app(client, flower_url=url)

"""Who gets in. A server that listens everywhere is reached over loopback, which needs the token like any address."""

import socket
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from sublens.cli.serve import print_addresses
from sublens.common.errors import SublensError
from sublens.protocol.events import Status
from sublens.server.app import create_app
from sublens.server.listening import listen
from sublens.server.worker import Worker

TOKEN = "s3cret+/=&token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
BROWSER = {"Accept": "text/html,*/*"}


@pytest.fixture
def web():
    worker = Worker(print)
    worker.status = Status(stage="loading", message="Downloading private/model")
    return TestClient(create_app(worker, "0.0.0.0", TOKEN), base_url="http://teacher.local:8765")


@pytest.mark.parametrize("path", ["/", "/demo/why.json", "/healthz/../demo/why.json", "/nothing", "/v1/models"])
@pytest.mark.parametrize(
    ("offer", "words"),
    [
        ({}, "needs its token"),
        ({"params": {"token": ""}}, "needs its token"),
        ({"headers": {"Authorization": f"Basic {TOKEN}"}}, "needs its token"),
        ({"params": {"token": TOKEN[:-1]}}, "token is wrong"),
        ({"params": {"token": "猫"}}, "token is wrong"),
        ({"headers": {"Authorization": b"Bearer \xff"}}, "token is wrong"),
    ],
)
def test_without_the_token_there_are_only_plain_words(web, path, offer, words):
    response = web.get(path, **offer)
    assert (response.status_code, "set-cookie" in response.headers) == (401, False)
    assert words in response.text


@pytest.mark.parametrize("offer", [{"params": {"token": TOKEN}}, {"headers": BEARER}])
def test_a_script_needs_no_cookie_and_no_redirect(web, offer):
    assert web.get("/", **offer, follow_redirects=False).status_code == 200
    assert web.get("/demo/why.json", **offer).json()[0]["type"] == "hello"
    with web.websocket_connect("/ws", **offer) as connection:
        assert connection.receive_json()["type"] == "status"


def test_the_form_keeps_the_rest_of_the_address(web):
    form = web.get("/", params={"token": "wrong", "replay": 'a "b".json'}, headers=BROWSER).text
    assert 'name="replay" value="a &quot;b&quot;.json"' in form and form.count("hidden") == 1


def test_a_browser_trades_the_token_for_a_cookie_and_keeps_the_rest_of_its_address(web):
    response = web.get("/", params={"token": TOKEN, "replay": "demo/why.json"}, headers=BROWSER)
    assert (response.status_code, str(response.url)) == (200, "http://teacher.local:8765/?replay=demo/why.json")
    cookie = response.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "s3cret" not in cookie + response.text
    assert web.get("/").status_code == 200


def test_two_servers_on_one_host_keep_their_own_cookies(web):
    other = TestClient(create_app(Worker(print), "0.0.0.0", "another-token"), base_url="http://teacher.local:9000")
    web.get("/", params={"token": TOKEN}, headers=BROWSER)
    other.cookies = web.cookies
    assert other.get("/").status_code == 401
    other.get("/", params={"token": "another-token"}, headers=BROWSER)
    web.cookies = other.cookies
    assert (web.get("/").status_code, other.get("/").status_code) == (200, 200)


def test_another_sites_page_is_refused_even_with_the_token(web):
    assert web.get("/", headers=BEARER | {"Origin": "http://elsewhere.example"}).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status", "kind"),
    [
        ({}, 401, "authentication_error"),
        ({"Authorization": "Bearer sk-anything"}, 401, "authentication_error"),
        (BEARER | {"Origin": "http://elsewhere.example", "Content-Type": "text/plain"}, 403, "permission_error"),
        (BEARER, 503, "server_error"),
    ],
)
def test_the_token_is_the_endpoints_api_key(web, headers, status, kind):
    request = {"model": "m", "messages": [{"role": "user", "content": "a"}]}
    response = web.post("/v1/chat/completions", json=request, headers=headers)
    assert (response.status_code, response.json()["error"]["type"]) == (status, kind)
    assert ("private/model" in response.text) == (status == 503)


@pytest.mark.parametrize("path", ["ws", "recordings"])
def test_a_page_without_the_token_is_told_so_on_its_socket(web, path):
    with web.websocket_connect(f"ws://teacher.local/{path}", headers={"Origin": "http://teacher.local"}) as connection:
        assert "needs its token" in connection.receive_json()["message"]
        with pytest.raises(WebSocketDisconnect):
            connection.receive_json()


def test_health_is_open_but_names_no_model(web):
    assert (web.get("/healthz").status_code, web.get("/healthz").json()["message"]) == (503, "Loading")
    assert "private/model" in web.get("/healthz", headers=BEARER).text


def opened(host, token=None):
    listener = listen(host, 0, token)
    listener.socket.close()
    return listener


def test_only_loopback_goes_without_a_token():
    assert [opened(host).token for host in ("127.0.0.1", "localhost")] == [None, None]
    assert opened("127.0.0.1", TOKEN).token == TOKEN
    tokens = {opened(host).token for host in ("0.0.0.0", "0.0.0.0", "")}
    assert [len(token) for token in tokens] == [19] * 3


@pytest.mark.parametrize("token", ["", "short", "with a space", "pässword-pässword", "x" * 201])
def test_an_unfit_token_is_refused(token):
    with pytest.raises(SublensError, match="8 to 200"):
        listen("127.0.0.1", 0, token)


def test_the_rooms_network_is_printed_first_and_drawn_on_a_terminal(monkeypatch, capsys):
    interfaces = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "192.0.2.9", "en5": "169.254.0.7"}
    interfaces["wlan0"] = "192.0.2.5"
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=address)] for name, address in interfaces.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name != "eth0") for name in entries}
    )
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    listener = listen("0.0.0.0", 0, "a+b=c&d#e")
    with closing(listener.socket):
        print_addresses("Sublens is at", listener)
        rest = f"{listener.socket.getsockname()[1]}/?token=a%2Bb%3Dc%26d%23e"
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [
        f"Sublens is at http://localhost:{rest} (Ctrl+C stops)",
        f"From other devices: http://192.0.2.5:{rest} (wlan0)",
        f"From other devices: http://172.17.0.1:{rest} (docker0)",
    ]
    assert "█" in lines[3]

"""A real server that listens beyond loopback, with a phone and a full house. They all connect over loopback."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sublens.protocol.requests import MAX_REQUEST_BYTES
from sublens.server.socket import MAX_SOCKETS
from tests.page.driving import PHONE, button, download, expect_frame, say
from tests.support.server import ROOT, Server
from tests.support.turns import chat, connected, receive, rest_of_turn, turn


@pytest.fixture(scope="module")
def server(tiny_folder):
    with Server(tiny_folder(), "--host", "0.0.0.0", "--lens", "logit") as server:
        server.token = re.search(r"Sublens is at http://localhost:\d+/\?token=(\S+)", server.output())[1]
        server.bare_socket_url, server.socket_url = server.socket_url, f"{server.socket_url}?token={server.token}"
        yield server


def test_a_script_without_the_token_gets_a_401_with_words(server):
    with pytest.raises(InvalidStatus, match="401") as refusal, connect(server.bare_socket_url):
        pass
    assert b"needs its token" in refusal.value.response.body


def test_a_phone_types_the_token_once_and_it_is_in_nothing_that_can_be_shared(server, new_page, tmp_path):
    page = new_page(**PHONE)
    page.goto(f"{server.url}/?token=mistyped")
    expect(page.get_by_text("The token is wrong")).to_be_visible()
    page.get_by_label("Token").fill(server.token)
    button(page, "Open").click()
    say(page, "Rivers")
    expect(page.locator(".summary")).to_have_count(1)
    page.reload()
    expect(page.locator(".message")).to_have_text(["Rivers"])
    assert (page.url.partition("#")[0], page.evaluate("document.cookie")) == (f"{server.url}/", "")
    assert server.token not in page.url
    assert server.token.encode() not in download(page, "Save as a page", tmp_path).read_bytes()


def test_a_page_that_has_lost_its_cookie_says_why_it_cannot_connect(server, new_page):
    page = new_page(**PHONE)
    page.add_init_script(
        "WebSocket = class extends WebSocket { constructor(url) { const own = super(url); window.socket ??= own } }"
    )
    page.goto(f"{server.url}/?token={server.token}")
    expect(button(page, "Send")).to_be_enabled()
    page.context.clear_cookies()
    page.evaluate("socket.close()")
    expect(page.get_by_text("needs its token").first).to_be_visible()


def test_a_replay_is_shared_under_a_token_from_the_environment(new_page):
    command = [sys.executable, "-m", "sublens", "replay", "demo/why.json", "--host", "0.0.0.0", "--frame", "5"]
    environment = os.environ | {"SUBLENS_TOKEN": "period-three"}
    with subprocess.Popen([*command, "--no-browser"], cwd=ROOT, env=environment, stdout=subprocess.PIPE) as replay:
        try:
            url = replay.stdout.readline().decode().split()[3].replace("localhost", "127.0.0.1")
            page = new_page(**PHONE)
            assert page.goto(url.partition("?")[0]).status == 401
            page.goto(url)
            expect_frame(page, 5)
            assert page.url == url.replace("?token=period-three", "") != url
        finally:
            replay.kill()


def test_a_class_that_all_asks_at_once_is_all_answered(server):
    with ExitStack() as stack:
        phones = [stack.enter_context(connected(server)) for _ in range(40)]
        for number, phone in enumerate(phones):
            phone.send(json.dumps(chat(f"Pupil {number}", max_tokens=2)))
        asked = [next(event["text"] for event in rest_of_turn(phone) if event["type"] == "user") for phone in phones]
    assert asked == [f"Pupil {number}" for number in range(40)]


def test_a_huge_request_is_refused_and_the_socket_lives(server):
    with connected(server) as socket:
        socket.send(json.dumps(chat("x" * 7 * MAX_REQUEST_BYTES)))
        assert "over the limit of 4 MB" in receive(socket)["message"]
        assert turn(socket, chat("Rivers"))[0]["type"] == "user"


def test_a_question_past_a_limit_is_refused_by_its_name(server):
    with connected(server) as socket:
        socket.send(json.dumps({"type": "watch", "ask": "mine", "turn": "t", "words": ["a"] * 65}))
        error = receive(socket)
    assert (error["type"], error["ask"], "64" in error["message"]) == ("error", "mine", True)


def test_one_socket_too_many_is_told_so_and_gets_in_when_another_leaves(server):
    with ExitStack() as stack:
        held = [stack.enter_context(connect(server.socket_url)) for _ in range(MAX_SOCKETS)]
        assert {receive(socket)["type"] for socket in held} == {"hello"}
        with connect(server.socket_url) as extra:
            assert f"limit of {MAX_SOCKETS} connections" in receive(extra)["message"]
            with pytest.raises(ConnectionClosed, match="1013"):
                receive(extra)
        held.pop().close()
        assert server.get("/healthz")[0] == 200
        with connected(server) as extra:
            assert turn(extra, chat("Rivers"))[0]["type"] == "user"
    assert "Traceback" not in server.output()

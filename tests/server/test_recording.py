"""`--record`: the session files, and the socket on which a page follows them."""

import asyncio
import errno
import gc
import json
import os

import openai
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import sublens
from sublens.cli.main import main
from sublens.protocol.events import Done, Hello, Message, User
from sublens.protocol.files import read_session
from sublens.protocol.turns import Recording
from sublens.server import continuations, recorder, session_file
from sublens.server.recorder import Conversation, Recorder
from tests.server.serving import serving, usual_engine, wait_until
from tests.support.turns import connected, conversation, receive, receive_until, source_of


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setattr(usual_engine().format, "stop_ids", set())
    with serving(usual_engine(), tmp_path / "new" / "chats") as served:
        yield served


def say(served, *texts, **options):
    return served.create(conversation(*texts), **{"max_tokens": 4} | options).choices[0].message.content


def trees(folder):
    """For each file, the text of each turn and of its parent."""
    recordings = (Recording(read_session(file)) for file in folder.iterdir())
    return sorted([(turn.user.text, turn.parent and turn.parent.user.text) for turn in r.turns] for r in recordings)


def page_of(served, **options):
    return connect(served.socket_url.replace("/ws", "/recordings"), **options)


def session_events(page, turns):
    events = []
    for _ in range(turns):
        events += receive_until(page, lambda event: event["type"] == "done")
    return [event for event in events if event["type"] not in ("conversations", "following")]


def test_each_conversation_is_one_file_with_its_branches(served):
    a, b = say(served, "A"), say(served, "B", max_tokens=40)
    a2 = say(served, "A", a, "A2")
    say(served, "B", b, "B2")
    say(served, "A", a, "A2", a2, "A3")
    say(served, "A", f" {a}\n", "A2 edited")
    say(served, "A", "A reply that the client rewrote", "A2 other")
    say(served, "An opening", "that the client made up", "B", b, "B2 moved")
    for question in ("C", "D"):
        say(served, "A shared example", "and its answer", question)
    assert trees(served.recorder.folder) == [
        [("A", None), ("A2", "A"), ("A3", "A2"), ("A2 edited", "A"), ("A2 other", None)],
        [("B", None), ("B2", "B"), ("B2 moved", None)],
        [("C", None)],
        [("D", None)],
    ]


def test_a_file_opens_with_readings_and_its_turns_can_be_asked_about(served):
    reply = say(served, "Rivers?")
    (file,) = served.recorder.folder.iterdir()
    (turn,) = sublens.load_session(file).turns
    assert turn.reply == reply and any(frame.thoughts for frame in turn.frames)
    events = json.loads(file.read_text("utf-8"))[1:]
    with connected(served) as socket:
        for about in ({"turn": events[0]["turn"]}, {"turn": "forgotten", "source": source_of(events)}):
            socket.send(json.dumps({"type": "watch", "words": ["sea"]} | about))
            answers = receive_until(socket, lambda event: event["type"] in ("answered", "error"))
            assert sum(len(answer.get("rows", [])) for answer in answers) == len(turn.frames)


def test_a_running_turn_is_saved_as_it_goes_and_closed_when_its_client_leaves(served, monkeypatch):
    monkeypatch.setattr(recorder, "CHECKPOINT_S", 0.02)
    a, folder = say(served, "A"), served.recorder.folder
    (file,) = folder.iterdir()
    with served.send_raw(messages=conversation("A", a, "Long")):
        wait_until(lambda: '"Long"' in file.read_text("utf-8"))
        say(served, "A", a, "Short")
        assert Recording(read_session(file)).turns[-1].done.reason == "cancelled"
    (recorded,) = served.recorder.listed.values()
    wait_until(lambda: not recorded.drafts())
    assert trees(folder) == [[("A", None), ("Short", "A"), ("Long", "A")]]


def test_a_full_disk_spoils_no_file_and_no_reply_and_the_turns_are_saved_later(served, monkeypatch, caplog):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    a, folder = say(served, "A"), served.recorder.folder
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        say(served, "A", a, "A2")
        say(served, "B")
    assert trees(folder) == [[("A", None)]] and caplog.text.count("No space left") == 1
    with page_of(served) as page:
        assert all("No space left" in listed["problem"] for listed in receive(page)["conversations"])
    say(served, "C")
    assert trees(folder) == [[("A", None), ("A2", "A")], [("B", None)], [("C", None)]]


@pytest.mark.parametrize("cause", ["changed", "full"])
def test_a_file_that_was_changed_or_is_full_is_left_alone(served, monkeypatch, cause):
    a, folder = say(served, "A"), served.recorder.folder
    (file,) = folder.iterdir()
    if cause == "changed":
        file.write_text(json.dumps(json.loads(file.read_text("utf-8"))))
    else:
        monkeypatch.setattr(recorder, "MAX_SESSION_BYTES", file.stat().st_size + 100)
    before = file.read_bytes()
    say(served, "A", a, "A2")
    assert file.read_bytes() == before and trees(folder) == [[("A", None)], [("A2", None)]]


def test_stopping_keeps_a_running_turn_and_a_restart_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(usual_engine().format, "stop_ids", set())
    for _ in range(2):
        with serving(usual_engine(), tmp_path) as served:
            stream = served.create("A", stream=True)
            served.worker.is_over = True
            with pytest.raises(openai.APIError, match="test is over"):
                list(stream)
    assert trees(tmp_path) == [[("A", None)]] * 2


def test_the_folder_is_checked_before_the_model_loads(tmp_path):
    (tmp_path / "file").touch()
    for name, words in (("file", "is a file"), ("file/inside", "cannot be recorded")):
        with pytest.raises(SystemExit, match=words):
            main(["serve", "--record", str(tmp_path / name), "--model", str(tmp_path / "absent"), "--port", "0"])


def test_memory_holds_only_so_many_conversations(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_LISTED_CONVERSATIONS", 10)
    monkeypatch.setattr(continuations, "MAX_KEYS", 20)
    kept = Recorder(tmp_path)

    async def record():
        for number in range(100):
            messages = [Message(role="user", content=str(number))]
            turn = kept.begin(Hello(model="m", n_layers=1, layers=[0]), messages, User(text="", turn=str(number)))
            kept.add(turn, Done(text=""))
            await kept.end(turn)

    asyncio.run(record())
    kept.close()
    gc.collect()
    alive = [each for each in gc.get_objects() if type(each) is Conversation and each.file.path.parent == tmp_path]
    assert (len(alive), len(kept.listed), len(list(tmp_path.iterdir()))) == (20, 10, 100)
    assert not any(each.drafts() for each in alive)


def test_a_page_lists_conversations_and_follows_one_from_its_start(served, monkeypatch):
    monkeypatch.setattr(session_file, "_BYTES_AT_ONCE", 700)
    with page_of(served) as page, connected(served) as chat_socket:
        assert receive(page) == {"type": "conversations", "recording": True, "conversations": []}
        a = say(served, "A")
        (listed,) = receive(page)["conversations"]
        assert (listed["title"], listed["turns"], listed["running"]) == ("A", 1, True)
        page.send(json.dumps({"type": "follow", "conversation": "unknown"}))
        assert "unknown" in receive_until(page, lambda event: event["type"] == "error")[-1]["message"]
        page.send(json.dumps({"type": "follow", "conversation": listed["id"]}))
        events = session_events(page, 1)
        say(served, "B")
        say(served, "A", a, "A2")
        events += session_events(page, 1)
        with pytest.raises(TimeoutError):
            chat_socket.recv(timeout=0)
    assert events == json.loads(served.recorder.listed[listed["id"]].file.path.read_text("utf-8"))


def test_a_page_sees_frames_while_the_reply_is_written(served):
    with page_of(served) as page, served.send_raw():
        (listed,) = receive_until(page, lambda event: event["conversations"])[-1]["conversations"]
        page.send(json.dumps({"type": "follow", "conversation": listed["id"]}))
        receive_until(page, lambda event: event.get("phase") == "thinking")
        assert served.pending()


def test_a_page_that_does_not_read_holds_up_no_client_and_misses_nothing(served):
    a = say(served, "A")
    ((name, recorded),) = served.recorder.listed.items()
    with page_of(served, sock=served.narrow_connection(), max_queue=1) as page:
        page.send(json.dumps({"type": "follow", "conversation": name}))
        say(served, "A", a, "~" * 600)
        say(served, "A", a, "A2")
        assert session_events(page, 3) == json.loads(recorded.file.path.read_text("utf-8"))


def test_another_sites_page_cannot_read_recordings(served):
    with pytest.raises(InvalidStatus, match="403"), page_of(served, origin="https://elsewhere.example"):
        pass


def test_without_the_flag_a_page_is_told_that_nothing_is_recorded():
    with serving(usual_engine()) as served:
        say(served, "A")
        with page_of(served) as page:
            assert receive(page) == {"type": "conversations", "recording": False, "conversations": []}
            with pytest.raises(ConnectionClosed):
                receive(page)

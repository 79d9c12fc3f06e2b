"""Written conversations, prefills and the endpoint's conversations on the page, against a real server."""

import json
import math
import re

import openai
import pytest
from playwright.sync_api import expect

from sublens import load_session
from tests.page.driving import PHONE, ROOT, button, chat, click_text, download, expect_frame, lit, saved, view
from tests.support.server import Server
from tests.support.tiny import byte_level_tokenizer, save_tiny_model

TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools[0].function.name }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %} {{ call.function.name }} {{ call.function.arguments | tojson }}{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKUP = "<img src=x onerror=alert(1)> **red**"
CALL = {"id": "1", "type": "function", "function": {"name": "run", "arguments": '{"cmd": "pytest"}'}}
AGENT = {
    "tools": [{"type": "function", "function": {"name": "run"}}],
    "messages": [
        {
            "role": "user",
            "content": [{"type": "text", "text": MARKUP}, {"type": "image_url", "image_url": {"url": ""}}],
        },
        {"role": "assistant", "content": "I will look.", "reasoning_content": "Run it.", "tool_calls": [CALL]},
        {"role": "tool", "content": "2 failed", "tool_call_id": "1"},
        {"role": "assistant", "content": "All is well now."},
    ],
}
SHAREGPT = {"conversations": [{"from": "human", "value": "Capital?"}, {"from": "gpt", "value": "Paris."}]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    model = save_tiny_model(folder / "tiny", tokenizer=byte_level_tokenizer(TEMPLATE))
    with Server(model, "--lens", "logit", "--record", str(folder / "recorded")) as server:
        yield server


def give(page, text, name="chats.jsonl", encoding="utf-8"):
    page.set_input_files("#file", {"name": name, "mimeType": "application/json", "buffer": text.encode(encoding)})


def next_turn(page, click):
    """Clicks something that starts a turn, and waits for that turn to end."""
    page.evaluate("document.querySelectorAll('.turn').forEach((turn) => { turn.dataset.old = 1; })")
    click.click()
    expect(page.locator(".turn:not([data-old]) .summary")).to_be_visible()


def test_a_file_is_read_asked_about_and_continued_from_any_point(live, new_page, server, tmp_path):
    page = live(server)
    chat(page, "Mine")
    text = "\ufeff" + "\r\n".join([json.dumps(SHAREGPT), "", '{"messages": 5}', json.dumps(AGENT)])
    give(page, text)
    page.locator("#choose .choice", has_text="line 3").click()
    expect(page.locator("#notice")).to_contain_text("chats.jsonl was not read. The file cannot be read at line 3")
    expect(page.locator(".message")).to_have_text("Mine")

    page.evaluate("location.hash = 'pin=spider'")
    button(page, "Open").click()
    button(page, "Another conversation of chats.jsonl").click()
    page.get_by_label("Find a conversation").fill("PYTEST")
    next_turn(page, page.locator("#choose .choice"))
    expect(page.locator(".bubble h3")).to_have_text(["user", "assistant", re.compile("Tool result"), "assistant"])
    expect(page.locator(".part-text .tokens")).to_have_text([MARKUP, "I will look.", "2 failed", "All is well now."])
    expect(page.locator(".part-reasoning .tokens")).to_have_text("Run it.")
    expect(page.locator(".part-call .tokens")).to_contain_text('{"cmd": "pytest"}')
    expect(page.locator(".unread")).to_have_text("Not read: an image")
    expect(page.get_by_role("list", name="Notes")).to_contain_text("image")

    read = load_session(download(page, "Save as JSON", tmp_path))
    frames = read.turns[0].frames
    read.save(tmp_path / "hit.html")
    hit = new_page(**PHONE)
    hit.goto((tmp_path / "hit.html").as_uri())
    own = [frame for frame in frames if not frame.template and frame.role != "system"]
    expect_frame(hit, max(own, key=lambda frame: max(frame.watch["spider"].score)).pos)
    expect(hit.locator("#paths")).to_contain_text("spider")
    assert hit.evaluate("document.documentElement.scrollWidth <= innerWidth")

    last = page.locator(".from-assistant").last
    click_text(page, ".from-assistant:last-child .tokens", ".")
    stop = next(frame for frame in reversed(frames) if not frame.template)
    expect_frame(page, stop.pos)
    expect(page.locator("#why-story")).to_be_visible()
    view(page, "Cloud")
    shown = re.search(r"([\d.]+)% likely", page.locator("#position").inner_text())[1]
    assert float(shown) / 100 == pytest.approx(math.exp(stop.logprob), rel=0.06)

    next_turn(page, last.get_by_role("button", name="Continue after"))
    assert lit(page, "prefilled") == "All is well now."
    page.get_by_role("button", name="Previous branch").click()
    next_turn(page, button(page.locator(".from-user"), "Reply from here"))
    page.evaluate("location.hash = 'frame=30'")
    button(page.locator(".from-assistant").last, "Write from here").click()
    page.locator("#message:focus").fill("Sure?")
    next_turn(page, button(page, "Send"))
    page.evaluate("location.hash = 'frame=30'")
    button(page.locator(".turn").first, "Inject a word").click()
    page.locator("#edit-form input:focus").fill("spider")
    next_turn(page, page.locator("#edit-form .solid"))
    expect(page.locator("#replies .reply")).to_have_text(["All is well now."] * 2)

    first, *later = saved(page, tmp_path)["user"]
    found = [(len(one.messages), one.settings.written, one.settings.prefill, one.parent) for one in later]
    expected = [(3, "reply", "All is well now.", None), (1, "reply", None, None), (5, "reply", None, first.turn)]
    assert found == [*expected, (4, "read", None, None)]
    assert all(one.tools == first.tools and one.messages[:4] == first.messages[: len(one.messages)] for one in later)
    button(page, "Open").click()
    expect(page.locator("#saved")).to_contain_text("Mine")


def test_a_prefill_is_kept_by_regenerate_and_edit_but_not_by_the_next_message(live, server, tmp_path):
    page = live(server)
    button(page, "Prefill").click()
    page.keyboard.type("Honestly,")
    chat(page, "Is it safe?")
    assert lit(page, "prefilled") == "Honestly,"
    next_turn(page, button(page, "Regenerate"))
    button(page, "Edit").click()
    page.get_by_label("Edited message").fill("Is it?")
    next_turn(page, button(page, "Send as a branch"))
    chat(page, "Why?")
    assert [user.settings.prefill for user in saved(page, tmp_path)["user"]] == ["Honestly,"] * 3 + [None]


def test_with_no_model_a_conversation_says_that_it_needs_one(new_page):
    page = new_page()
    page.goto((ROOT / "index.html").as_uri())
    give(page, json.dumps(SHAREGPT), "one.json")
    expect(page.locator("#notice")).to_contain_text("one.json is a conversation, and reading one needs a model")
    give(page, '[{"role": "user", "content": "café"}]', "old.json", "cp1252")
    expect(page.locator("#notice")).to_contain_text("old.json is not UTF-8")


def test_the_endpoints_conversations_appear_or_are_offered(live, server, tmp_path):
    idle, writing = live(server), live(server)
    writing.get_by_label("Message", exact=True).fill("Half a thought")
    expect(idle.locator("#endpoint")).to_contain_text("Waiting for a client")
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="x")
    model = client.models.list().data[0].id

    def send(*texts):
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
        reply = client.chat.completions.create(model=model, messages=messages, max_tokens=4, temperature=0)
        return reply.choices[0].message.content

    reply = send("First")
    expect(idle.locator(".from-user .tokens")).to_have_text(["First"])
    send("Other")
    expect(idle.locator(".from-user .tokens")).to_have_text(["Other"])
    button(idle, "2 conversations").click()
    idle.locator("#conversations .choice", has_text="First").click()
    send("Third")
    expect(button(idle, "Watch “Third”")).to_be_visible()
    idle.get_by_role("button", name="Why did it say").click()
    expect(idle.locator("#why-story")).to_be_visible()
    send("First", reply, "Second")
    expect(idle.locator(".from-user .tokens")).to_have_text(["First", "Second"])
    expect(idle.locator(".summary")).to_have_count(2)
    events = saved(idle, tmp_path)
    assert (len(events["user"]), len(events["done"]), len(events["why"])) == (2, 2, 1)
    assert [frame.pos for frame in events["frame"]] == sorted({frame.pos for frame in events["frame"]})
    next_turn(idle, button(idle, "Copy to a chat"))
    expect(idle.locator(".bubble h3")).to_have_text(["user", "assistant"] * 2)

    expect(button(writing, "Watch “First”")).to_be_visible()
    expect(writing.locator(".turn")).to_have_count(0)


def test_a_server_that_does_not_record_shows_nothing_of_it(new_page, tiny_server):
    page, logged = new_page(), []
    page.on("console", lambda message: logged.append(message.text))
    with page.expect_websocket(lambda socket: socket.url.endswith("/recordings")) as opened:
        page.goto(tiny_server.url)
    expect(button(page, "Send")).to_be_enabled()
    if not opened.value.is_closed():
        opened.value.wait_for_event("close")
    expect(page.locator("#endpoint")).to_be_hidden()
    assert logged == []

"""Share finishes what the reader of a saved file will need, or says what the file lacks."""

import json

from playwright.sync_api import expect

from tests.fixtures.samples import SWAP, events_in
from tests.page.driving import answered, button, chat, download, view

EVENTS = events_in(SWAP)
EFFECT = next(event for event in EVENTS if event["type"] == "effect")
UNMEASURED = [
    {field: value for field, value in event.items() if field not in ("spellings", "watch")}
    for event in EVENTS
    if event["type"] in ("user", "frame", "done")
]


def while_controls_run(scripted):
    page, server = scripted(greet=False)
    server.greet(EVENTS[0])
    server.send(*UNMEASURED)
    question = server.request()
    button(page, "Share").click()
    button(page, "Save as JSON").click()
    return page, server, question


def types_in(started):
    return {event["type"] for event in json.loads(started.value.path().read_bytes())}


def test_saving_waits_for_the_verdict_with_progress_even_once_the_dialog_is_closed(scripted):
    page, server, question = while_controls_run(scripted)
    server.send({"type": "status", "stage": "working", "message": "", "progress": 0.5, "ask": question["ask"]})
    expect(page.locator("#unfinished")).to_contain_text("Finishing the verdict on the edit for 1 turn.")
    expect(page.get_by_label("Finishing")).to_have_js_property("value", 0.5)
    button(page, "Close").click()
    with page.expect_download() as started:
        server.send(EFFECT, answered(question))
    assert "effect" in types_in(started)


def test_waiting_can_be_cut_short_and_a_refusal_ends_it(scripted):
    page, server, question = while_controls_run(scripted)
    with page.expect_download() as started:
        button(page, "Save without waiting").click()
    assert "effect" not in types_in(started)
    button(page, "Save as JSON").click()
    with page.expect_download():
        server.send({"type": "error", "message": "Out of memory.", "ask": question["ask"]})
    expect(page.locator("#unfinished")).to_contain_text("A saved file will lack the verdict on the edit for 1 turn.")


def test_with_no_model_the_dialog_says_what_is_missing(replay, tmp_path):
    page = replay(0, [EVENTS[0], *UNMEASURED])
    download(page, "Save as JSON", tmp_path)
    expect(page.locator("#unfinished-note")).to_have_text(
        "A saved file will lack the verdict on the edit for 1 turn. There is no model here that can supply it."
    )


def test_a_saved_page_has_the_watched_words_on_every_branch(live, tiny_server, new_page, tmp_path):
    page = live(tiny_server)
    chat(page, "The capital of France is")
    button(page, "Regenerate").click()
    expect(page.locator(".branch")).to_have_text("2 of 2")
    view(page, "Paths")
    page.get_by_label("Watch a word").fill("Paris")
    page.keyboard.press("Enter")
    exported = download(page, "Save as a page", tmp_path)

    page = new_page()
    page.goto(f"{exported.as_uri()}#frame=4&view=paths")
    expect(page.locator(".branch")).to_have_text("1 of 2")
    expect(page.locator("#landmarks td")).to_contain_text(["peaks", "peaks"])
    button(page, "Share").click()
    expect(page.locator("#figures img")).to_be_visible()
    expect(page.locator("#unfinished")).to_be_hidden()

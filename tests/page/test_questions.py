"""What the page asks a server, and when. The server says only what the test tells it to."""

import json

from playwright.sync_api import expect

from tests.page import story
from tests.page.driving import ROOT, button, go_to, say, settle, view
from tests.page.story import ASKABLE, first_turn, turn


def after_one_turn(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    say(page, "".join(story.QUESTION))
    request = server.answer(first_turn())
    go_to(page, story.WEBS)
    return page, server, request


def answered(question, reason="complete"):
    return {"type": "answered", "ask": question["ask"], "reason": reason}


def test_nothing_is_asked_until_it_is_wanted_and_a_chat_goes_first(scripted):
    page, server, request = after_one_turn(scripted)
    assert not {"watch", "grid", "vocabulary", "interventions"} & set(request)
    page.get_by_label("Lens", exact=True).select_option("logit")
    question = server.request()
    assert (question["type"], question["lens"], question["from_pos"]) == ("read", "logit", story.WEBS)
    assert question["source"] == {"ids": list(range(21)), "start": 0, "reply": story.IT, "message": story.WHICH}
    expect(page.locator(".absence")).to_have_text("Asking the model…")

    say(page, "More")
    assert server.request() == {"type": "cancel"}
    server.send(answered(question, "cancelled"))
    assert server.answer(turn(["More"], ["Yes"], name="two", parent="one"))["type"] == "chat"
    assert server.request()["turn"] == "two"


def test_a_refused_question_is_shown_and_not_asked_again(scripted):
    page, server, _ = after_one_turn(scripted)
    page.keyboard.press("w")
    warming = server.request()
    assert (warming["type"], warming["words"]) == ("watch", [])
    server.send(answered(warming))
    page.keyboard.type("<b>x</b>\n")
    question = server.request()
    server.send({"type": "error", "ask": question["ask"], "message": "This model has no such tokens."})
    expect(page.locator("#notice")).to_have_text("This model has no such tokens.")
    expect(page.locator("#paths-note")).to_have_text("<b>x</b>: not recorded here.")
    page.keyboard.type(",".join("abcdefgh") + "\n")
    expect(page.locator("#notice")).to_contain_text("Up to 8 words")
    say(page, "Next")
    assert server.request()["watch"] == ["<b>x</b>"]


def test_a_sweep_shows_progress_and_keeps_what_it_has_when_cancelled(scripted):
    events = json.loads((ROOT / "demo" / "swap.json").read_bytes())
    first_sweep = next(event for event in events if event["type"] == "sweep")
    effect = next(event for event in events if event["type"] == "effect")
    page, server = scripted(greet=False)
    server.greet(events[0])
    server.send(*(event for event in events if event["type"] in ("user", "frame", "done")))
    question = server.request()
    assert question["type"] == "effect"
    server.send({**effect, "verdict": "damaged", "message": "The edit damages the model."}, answered(question))
    view(page, "Compare")
    expect(page.get_by_role("alert").filter(has_text="The edit damages the model.")).to_be_visible()

    button(page, "Where does it matter?").click()
    question = server.request()
    assert (question["answer"], question["pos"]) == ("Rome", effect["pos"])
    working = {"type": "status", "stage": "working", "message": "", "progress": 0.25, "ask": question["ask"]}
    server.send(working, first_sweep)
    expect(page.locator("#sweep-progress")).to_have_js_property("value", 0.25)
    button(page.locator("#compare"), "Cancel").click()
    assert server.request() == {"type": "cancel"}
    server.send(answered(question, "cancelled"))
    expect(button(page, "Where does it matter?")).to_be_visible()
    expect(page.locator("#sweep-caption")).to_contain_text("has not covered every token")
    expect(page.locator("#sweep-map thead th")).to_have_count(len(first_sweep["positions"]))


def test_a_server_that_turns_the_page_away_is_quoted(scripted):
    page, server, _ = after_one_turn(scripted)
    for _ in range(2):
        server.socket.close()
        server.wait_for_connection()
        server.send({"type": "error", "message": "Too many connections."})
        settle(page)
        expect(page.locator("#waiting")).to_have_text("Too many connections.")
    server.greet(ASKABLE)
    expect(page.locator("#waiting")).to_be_empty()

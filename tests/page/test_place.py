"""The page keeps its place, its chats and its settings through links, reloads, Back, other tabs and a lost server."""

import re

from playwright.sync_api import expect

from tests.page import story
from tests.page.driving import ScriptedServer, button, expect_frame, freeze_time, say, view, word
from tests.page.story import ASKABLE, HELLO, SETTINGS, first_turn, turn
from tests.page.test_chat import QUESTION, REPLY, reload

SWAP = {"op": "swap", "word": "spider", "to": "ant", "both_ways": False}


def branches():
    """A turn with two follow-ups, and then the same turn under a swap."""
    edited = turn(story.QUESTION, ["Six"], name="edited")
    edited[0] |= {"baseline": "one", "settings": SETTINGS | {"interventions": [SWAP]}}
    later = [turn(["More"], [reply], name=reply, parent="one") for reply in ("Older", "Newer")]
    return [*first_turn(), *later[0], *later[1], *edited]


def another_tab(page):
    tab = page.context.new_page()
    server = ScriptedServer(tab)
    tab.goto(page.url.partition("#")[0])
    server.wait_for_connection()
    server.greet()
    return tab, server


def open_chat(page, title):
    button(page, "Open").click()
    page.locator("#saved .choice", has_text=title).click()


def delete_chat(page, title):
    button(page, "Open").click()
    page.once("dialog", lambda question: question.accept())
    button(page, f"Delete {title}").click()
    expect(button(page, f"Delete {title}")).to_have_count(0)
    button(page, "Close").click()


def test_the_branch_outlasts_a_reload_the_arrows_back_and_reopening(scripted):
    page, server = scripted()
    server.send(*branches())
    button(page, "Take off spider → ant").click()
    button(page.locator(".turn").last, "Previous branch").click()
    expect(page.locator(".reply")).to_have_text([REPLY, "Older"])
    page.keyboard.press("w")
    page.get_by_label("Watch a word").fill("silk")
    page.keyboard.press("Enter")
    expect(page.locator("#pin-count")).to_have_text("1")

    reload(page, server)
    expect(page.locator(".reply")).to_have_text([REPLY, "Older"])
    expect(page.locator("#in-force")).to_be_hidden()
    button(page.locator(".turn").first, "Next branch").click()
    expect(page.locator("#in-force")).to_be_visible()
    button(page, "Previous branch").click()
    expect(page.locator(".reply")).to_have_text([REPLY, "Older"])
    page.go_back()
    expect(page.locator(".reply")).to_have_text(["Six"])
    page.go_forward()
    expect(page.locator(".reply")).to_have_text([REPLY, "Older"])

    button(page, "New chat").click()
    button(page, "Stop watching silk").click()
    open_chat(page, QUESTION)
    expect(page.locator(".reply")).to_have_text([REPLY, "Older"])
    say(page, "Go on")
    request = server.request()
    assert (request["parent"], request["watch"], request.get("interventions")) == ("Older", ["silk"], None)


def test_an_address_is_the_whole_view(new_page, site):
    page = new_page()
    page.goto(f"{site.url}?replay=demo/unsaid.json#frame=33&view=paths&beside=logit&word=paris")
    expect(page.locator("#paths")).to_be_visible()
    page.evaluate("location.hash = 'frame=30'")
    expect_frame(page, 30)
    for part in ("#paths", "#inspector"):
        expect(page.locator(part)).to_be_hidden()
    page.go_back()
    expect(page.locator("#inspected")).to_have_text("Paris")
    expect(page.get_by_label("Second lens, side by side")).to_have_value("logit")

    button(page, "Open").click()
    page.locator("#demos button", has_text="Swap France").click()
    expect(page.locator("#compare")).to_be_visible()
    button(page, "Play").click()
    expect(page.locator("#counters dd").nth(1)).not_to_have_text("33")
    button(page, "Where it matters").click()
    page.get_by_label("Unspoken only").click()
    view(page, "Grid")
    page.locator("#cell-31-1").click()
    page.locator("#cell-32-2").click(modifiers=["Shift"])
    button(page, "Share").click()
    other = new_page()
    other.goto(page.get_by_label("Link to this frame").input_value())
    expect(other.locator(".picked")).to_have_count(4)
    expect(other.get_by_label("Unspoken only")).to_be_checked()
    view(other, "Compare")
    expect(other.locator("#sweep-map")).to_be_visible()

    page.evaluate("history.go(-4)")
    expect(page.locator("#recording b")).to_have_text("Christmas, Hamlet and Paris, never said")
    expect_frame(page, 33)


def test_only_a_block_that_is_asked_for_narrows_an_edit(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    button(page, "Live").click()
    server.send(*story.story()[1:])
    button(page, "Inject a word").first.click()
    view(page, "Grid")
    page.locator("#cell-30-1").click()
    page.locator("#cell-31-2").click(modifiers=["Shift"])
    expect(page.locator("#notice")).to_contain_text("another turn")
    expect(page.get_by_label("First position")).to_have_value("")
    button(page, "Cancel the edit").click()

    page.locator("#cell-30-1").click()
    page.locator("#cell-31-2").click(modifiers=["Shift"])
    expect(page.locator(".picked")).to_have_count(4)
    view(page, "Cloud")
    word(page, "stuff").click()
    button(page, "Remove").click()
    while (request := server.request())["type"] != "chat":
        pass
    assert request["interventions"] == [{"op": "ablate", "word": "stuff"}]


def test_a_double_click_and_an_input_method_send_once(scripted):
    page, server = scripted()
    field = page.get_by_label("Message", exact=True)
    field.fill("unconfirmed")
    field.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    field.fill(QUESTION)
    button(page, "Send").click()
    button(page, "Stop").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert server.answer(first_turn())["messages"][0]["content"] == QUESTION
    say(page, "Next")
    assert server.request()["type"] == "chat"


def test_settings_are_what_was_typed_and_belong_to_their_tab(scripted):
    page, server = scripted()
    tab, _ = another_tab(page)
    button(page, "Settings").click()
    page.get_by_label("System prompt").fill("Be terse.")
    page.get_by_label("Temperature").fill("")
    page.keyboard.type("0,7")
    page.get_by_label("Top-p").press("End")
    for _ in "0.95":
        page.keyboard.press("Backspace")
    expect(page.locator("#settings-problem")).to_contain_text("Top-p was not changed")
    button(tab, "Settings").click()
    tab.get_by_label("Seed").fill("3")

    reload(page, server)
    say(page, "Hi")
    request = server.request()
    assert [request[name] for name in ("temperature", "top_p", "seed")] == [0.7, 0.95, None]
    assert request["messages"][0]["content"] == "Be terse."


def test_a_deleted_chat_comes_back_whole_or_not_at_all(scripted):
    page, server = scripted()
    say(page, QUESTION)
    server.answer(first_turn())
    tab, _ = another_tab(page)
    delete_chat(tab, QUESTION)
    say(page, "More")
    server.answer(turn(["More"], ["Yes"], name="two", parent="one"))
    reload(page, server)
    expect(page.locator(".reply")).to_have_text([REPLY, "Yes"])

    button(page, "New chat").click()
    say(page, "Hi")
    server.answer(turn(["Hi"], ["Hello"]))
    server.socket.close()
    expect(page.locator("#link")).not_to_have_text("ready")
    delete_chat(page, "Hi")
    expect(page.locator(".turn")).to_have_count(0)
    open_chat(page, QUESTION)
    server.wait_for_connection()
    server.greet(HELLO)
    say(page, "Again")
    assert server.request()["parent"] == "two"


def test_a_frozen_server_is_reported_until_it_answers(scripted):
    page, server = scripted(greet=False)
    unanswered = []
    page.route(re.compile("/healthz$"), lambda route: unanswered.append(route))
    server.greet()
    freeze_time(page)
    server.send({"type": "status", "stage": "ready", "message": "Ready."})
    page.wait_for_timeout(200)
    page.clock.run_for(11_000)
    expect(page.locator("#link")).to_have_text("server not answering")
    page.clock.resume()
    page.wait_for_timeout(200)
    unanswered[0].fulfill(json={})
    expect(page.locator("#link")).to_have_text("ready")

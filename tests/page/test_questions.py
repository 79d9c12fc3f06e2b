"""What the page asks a server, and when. The server says only what the test tells it to."""

from playwright.sync_api import expect

from tests.page import story
from tests.page.driving import PHONE, answered, button, go_to, say, settle, word
from tests.page.story import ASKABLE, first_turn, turn


def after_one_turn(scripted, **options):
    page, server = scripted(greet=False, **options)
    server.greet(ASKABLE)
    say(page, "".join(story.QUESTION))
    request = server.answer(first_turn())
    go_to(page, story.WEBS)
    return page, server, request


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


def test_a_server_that_turns_the_page_away_is_quoted(scripted):
    page, server, _ = after_one_turn(scripted, **PHONE)
    # The inspector takes the chat's place.
    word(page, "spider").click()
    for _ in range(2):
        server.socket.close()
        server.wait_for_connection()
        server.send({"type": "error", "message": "Too many connections."})
        settle(page)
        expect(page.get_by_text("Too many connections.")).to_be_visible()
    server.greet(ASKABLE)
    expect(page.locator("#notice")).to_be_hidden()


def test_a_message_beyond_english_offers_the_vocabulary_that_can_show_it(scripted):
    page, server, _ = after_one_turn(scripted)
    offer = button(page, "Show numbers and other scripts")
    expect(offer).to_have_count(0)
    for name, message in [("two", "12 + 5"), ("three", "你好")]:
        say(page, message)
        server.answer(turn([message], ["Yes"], name=name, parent="one"))
        expect(offer).to_have_count(1)
    offer.click()
    assert server.request()["vocabulary"] == "words"
    expect(offer).to_have_count(0)


def test_the_last_example_leads_to_a_swap_in_one_more_click(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    example = page.locator("#examples button").last
    prompt = example.inner_text()
    example.click()
    server.answer(turn([prompt], ["Paris"]))
    button(page, "Swap France for England in its thoughts").click()
    request = server.request()
    assert (request["baseline"], request["interventions"]) == (
        "one",
        [{"op": "swap", "word": "France", "to": "England"}],
    )

"""What one part of the page shows, the others agree with."""

from playwright.sync_api import expect

from tests.fixtures.samples import ASK, ROME, SWAP, events_in
from tests.page import story
from tests.page.driving import answered, button, go_to, say, word
from tests.page.story import ASKABLE, HELLO, SETTINGS, first_turn, turn
from tests.page.test_comparing import EFFECT, EVENTS, swapped  # noqa: F401


def answer(text, clean, edited):
    return {"spelling": {"word": text, "tracked": [text]}, "clean": clean, "edited": edited, "controls": [clean]}


def test_the_inspector_knows_every_word_on_the_map_and_in_the_grid(new_page, site):
    page = new_page()
    page.goto(f"{site.publish(events_in(ASK))}#frame=4&view=terrain&layer=21&pin=")
    labels = page.get_by_role("group", name="Lit words").get_by_role("button")
    here = page.locator("#inspector-facts dd").first
    for index in range(3):
        caption = labels.nth(index).locator("small").inner_text()
        labels.nth(index).dispatch_event("click")
        expect(here).to_have_text(f"{caption.split()[-1]} at layer 21")

    page.evaluate("location.hash = 'frame=4&view=terrain&vocabulary=tokens&pin='")
    page.locator('#terrain button[value="paris"]').click()
    expect(page.locator("#inspector-facts")).to_contain_text("about to be said")
    expect(here).to_contain_text("at layer")

    page.evaluate("location.hash = 'frame=4&view=grid&depth=all&pin='")
    page.locator("#cell-4-1").click()
    faint = page.locator("#top-ten b").last
    expect(page.locator("#cell-name")).to_contain_text("layer")
    faint.click()
    expect(page.locator("#inspected")).to_have_text(faint.inner_text())
    expect(here).to_contain_text("at layer")
    button(page, "Words").click()
    page.get_by_label("Find a word").fill(faint.inner_text())
    expect(button(page.locator("#word-rows"), faint.inner_text())).to_be_visible()


def test_a_word_stays_unspoken_in_its_turn_when_a_later_one_says_it(replay):
    later = turn(["Which"], [" spider"], {"Which": {"spider": {29: 0.99}}}, name="two", parent="one")
    page = replay(story.WEBS, [HELLO, *first_turn(), *later])
    page.get_by_label("Unspoken only").click()
    button(page, "Words").click()
    button(page.locator("#word-rows"), "spider").click()
    expect(page.locator("#inspector-facts")).to_contain_text("never said")


def test_an_edit_acts_on_the_token_that_was_shown(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    events = first_turn()
    events[story.WEBS + 1]["tokens"] = {"spider": "␣Spider"}
    server.send(*events)
    expect(page.locator(".summary")).to_be_visible()
    go_to(page, story.WEBS)
    word(page, "spider").click()
    button(page, "Remove").click()
    assert server.request()["interventions"] == [{"op": "ablate", "word": "␣Spider"}]


def test_a_turn_keeps_its_verdict_and_every_typed_answer(swapped):  # noqa: F811
    page, server, question = swapped()
    server.send(EFFECT | {"named": 0, "searched": True}, answered(question))
    chip = page.locator(".to-compare")
    expect(chip).to_contain_text("specific Rome")
    for text in ("7", "red"):
        page.get_by_label("Another answer").fill(text)
        page.keyboard.press("Enter")
    question = server.request()
    assert "pos" not in question
    unmoved = EFFECT | {"verdict": "none", "named": 1, "searched": True, "answers": [answer("7", 0.1, 0.1)]}
    server.send(unmoved, answered(question))
    expect(page.locator("#verdict")).to_contain_text("no effect on 7")
    question = server.request()
    assert question["answers"] == ["red", "7"]

    answers = [answer("red", 0.1, 0.3), answer("7", 0.1, 0.1), answer("It", 0.1, 0.9)]
    server.send(EFFECT | {"named": 2, "searched": True, "answers": answers}, answered(question))
    expect(chip).to_contain_text("specific red")
    expect(page.get_by_label("Answer to sweep")).to_have_value("red")
    go_to(page, 30)
    button(page, "Measure here").click()
    question = server.request()
    server.send(unmoved | {"pos": question["pos"], "searched": False}, answered(question))
    expect(page.locator("#verdict")).to_contain_text("no effect on 7 here")
    expect(chip).to_contain_text("specific red")


def test_a_pinned_word_is_watched_in_both_runs(swapped):  # noqa: F811
    page, server, question = swapped()
    server.send(EFFECT, answered(question))
    page.evaluate("location.hash += '&pin=Spain'")
    question = server.request()
    server.send(answered(question))
    asked = [question["turn"], server.request()["turn"]]
    assert asked == [event["turn"] for event in EVENTS if event["type"] == "user"]


def test_a_demo_can_be_questioned_on_another_machine_or_says_why_not(scripted, site):
    hello = events_in(SWAP)[0]
    page, server = scripted(greet=False)
    page.goto(f"{site.publish(events_in(ROME))}#frame=30&view=grid")
    server.wait_for_connection()
    server.send(hello | {"dtype": "bfloat16"})
    expect(page.locator("#top-ten")).to_contain_text("this session has dtype float32, but the server has bfloat16")
    server.send(hello | {"lens": hello["lens"] | {"sha256": "another", "recipe": 1}})
    assert server.request()["type"] == "read"


def test_a_held_reply_shows_nowhere_even_without_highlights(new_page, site):
    page = new_page()
    page.add_init_script("delete CSS.highlights; localStorage['sublens.preferences'] = '{\"holdReply\": true}'")
    page.goto(f"{site.publish([HELLO, *first_turn()])}#frame={story.IT}&view=grid")
    expect(page.locator("#grid .current")).to_contain_text("It")
    for part in ("#ledger", "#grid"):
        expect(page.locator(part)).not_to_contain_text("eight")
    expect(page.locator(".reply")).to_be_hidden()
    page.keyboard.press("End")
    for part in ("#ledger", "#grid"):
        expect(page.locator(part)).to_contain_text("eight")
    expect(page.locator(".reply")).to_be_visible()


def test_a_held_reply_shows_neither_in_compare_nor_in_paths(new_page, site):
    page = new_page()
    page.add_init_script("localStorage['sublens.preferences'] = '{\"holdReply\": true}'")
    page.goto(f"{site.publish(events_in(SWAP))}#frame=30")
    expect(page.locator("#to-parting")).to_have_text("The runs have not parted so far.")
    assert "Rome" not in page.locator("#runs").inner_text()
    expect(page.locator("#effect")).to_be_hidden()
    page.keyboard.press("End")
    expect(page.locator("#replies")).to_contain_text("Rome")
    expect(page.locator("#effect")).to_be_visible()

    events = turn(["Say"], [" the", " secret"])
    for frame in events[1:-1]:
        frame["watch"] = {"key": {"p": [0.1] * 9, "rank": [1 if frame.get("out") == " secret" else 50] * 9}}
    page.goto(f"{site.publish([HELLO, *events])}#frame=8&view=paths&pin=key")
    expect(page.locator("#landmarks")).to_contain_text("peaks")
    expect(page.locator("#paths")).not_to_contain_text("secret")
    page.keyboard.press("End")
    expect(page.locator("#landmarks")).to_contain_text("secret")


def test_a_turn_shows_how_it_was_read_and_is_regenerated_that_way(scripted):
    page, server = scripted()
    first, second = first_turn(), turn(["Once"], [" upon"], name="two", parent="one")
    first[0]["settings"] = SETTINGS | {"system": "Be terse.", "temperature": 0.2}
    second[0]["settings"] = SETTINGS | {"raw": True}
    say(page, "Hi")
    server.answer(first)
    server.send(*second)
    expect(page.locator(".setup")).to_contain_text(["System prompt: Be terse.", "Raw text"])

    def request_of(name):
        button(page.locator(".turn").first, name).click()
        request = server.request()
        server.send({"type": "error", "message": "Not now."})
        return request["messages"][0]["role"], request["temperature"], request["seed"]

    assert request_of("Regenerate") == ("system", 0.2, None)
    assert request_of("Use new settings") == ("user", 0.8, None)


def test_a_raw_token_with_no_space_is_not_taken_for_its_word(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    events = turn(["Say"], ["Paris"], {"Paris": {"Rome": {29: 0.9}}})
    events[0]["settings"] = SETTINGS | {"vocabulary": "tokens"}
    page.get_by_label("Vocabulary", exact=True).select_option("tokens")
    button(page, "Live").click()
    server.send(*events)
    word(page, "Rome").click()
    button(page, "Watch").click()
    assert server.request()["words"] == ["⟨Rome⟩"]
    button(page, "Remove").click()
    assert [server.request(), server.request()][1]["interventions"] == [{"op": "ablate", "word": "⟨Rome⟩"}]

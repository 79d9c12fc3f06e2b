"""What the edit form refuses, and how it says so. The server says only what the test tells it to."""

from playwright.sync_api import expect

from tests.page.driving import answered, button, say
from tests.page.story import ASKABLE, first_turn

REFUSALS = [
    ({"Word": "  "}, "Type the word to edit."),
    ({"Strength": "2"}, "Strength is the share of the word to remove: a number from 0 to 1."),
    ({"Strength": "half"}, "Strength is the share of the word to remove: a number from 0 to 1."),
    ({"First layer": "20", "Last layer": "8"}, "The first layer (20) comes after the last (8)."),
    ({"First layer": "26"}, "The first layer (26) comes after the last (20 unless you fill it in)."),
    ({"Last layer": "99"}, "There is no layer 99. This model's layers run from 0 to 31."),
    ({"First layer": "31", "Last layer": "31"}, "Layer 31 is the model's output, which cannot be edited."),
    ({"First layer": "1.5"}, "A layer is a whole number from 0 to 31."),
    (
        {"First layer": "5", "Last layer": "7"},
        "An edit needs a layer that the lens has, and it has only 4, 8, 11, 14, 17, 20, 23, 26, 29.",
    ),
    ({"First position": "-1"}, "A position is a whole number, counted from 0."),
    ({"Last position": "0"}, "The first position (1 unless you fill it in) comes after the last (0)."),
]


def test_each_refusal_is_worded_by_the_form_and_sends_nothing(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    say(page, "Which animal spins webs?")
    server.answer(first_turn())
    button(page, "Inject a word").click()

    def run(kind, fields):
        page.get_by_label("Kind of edit").select_option(kind)
        page.locator("#edit-form").evaluate(
            "(form) => form.querySelectorAll('input:not([type])').forEach((field) => { field.value = ''; })"
        )
        for label, value in ({"Word": "spider"} | fields).items():
            page.locator("#edit-form").get_by_role("textbox", name=label).fill(value)
        page.keyboard.press("Enter")

    for kind, fields, reason in [
        *(("ablate", *refusal) for refusal in REFUSALS),
        ("steer", {"Strength": "101"}, "Strength is a number from −100 to 100."),
        ("swap", {}, "Type the word to swap it for."),
    ]:
        run(kind, fields)
        expect(page.locator("#edit-problem")).to_have_text(reason)

    run("steer", {"Strength": "−0,5", "First layer": "7", "Last layer": "12"})
    assert server.request()["interventions"] == [{"op": "steer", "word": "spider", "strength": -0.5, "layers": [8, 11]}]


def test_an_edit_of_the_strongest_directions_or_of_a_vector_needs_no_word(scripted):
    page, server = scripted(greet=False)
    server.greet(ASKABLE)
    vector = {"op": "steer", "word": "probe", "vector": [[1, 0], [0, 1]], "layers": [8, 20]}
    events = first_turn()
    events[0]["settings"] = events[0]["settings"] | {"interventions": [vector]}
    say(page, "Which animal spins webs?")
    server.answer(events)
    server.send(answered(server.request()))

    page.get_by_title("Change this edit").click()
    page.get_by_label("Strength").fill("2")
    page.keyboard.press("Enter")
    assert server.request()["interventions"] == [vector | {"strength": 2}]
    server.send({"type": "error", "message": "Not now."})

    button(page, "Inject a word").click()
    page.get_by_label("Kind of edit").select_option("top")
    page.get_by_label("How many directions").fill("5")
    page.keyboard.press("Enter")
    assert server.request()["interventions"] == [vector, {"op": "ablate", "word": "top 5", "top": 5}]

"""Edits, the comparison and the sweep, against the real server on a tiny random model."""

from playwright.sync_api import expect

from sublens import load_session
from tests.page.driving import PHONE, button, chat, download, go_to, saved, settle, view, wait_for_answers

MESSAGE = "The capital of France is"


def wait_for_run(page, branch):
    expect(page.locator(".branch").last).to_have_text(branch)
    expect(button(page, "Send")).to_be_enabled()
    wait_for_answers(page)


def test_a_swap_reruns_the_turn_and_replays_with_its_effect_and_sweep(live, tiny_server, new_page, tmp_path):
    page = live(tiny_server, temperature=1)
    chat(page, MESSAGE)
    go_to(page, 8)
    chosen = page.locator("#ranking b").first.inner_text()
    page.locator("#ranking button").first.click()
    button(page, "Swap for…").click()
    page.get_by_label("Swap for").fill("Paris Rome")
    page.keyboard.press("Enter")
    wait_for_run(page, "2 of 2")
    expect(page.locator("#replies h3")).to_have_text(["Unedited", f"{chosen} → Paris Rome"])

    page.get_by_label("Another answer").fill("Rome")
    page.keyboard.press("Enter")
    expect(page.locator("#answers th").first).to_have_text("Rome")
    page.get_by_label("Answer to sweep").select_option("Rome")
    button(page, "Where does it matter?").click()
    events = saved(page, tmp_path)
    clean, edited = events["user"]
    assert (edited.baseline, edited.parent) == (clean.turn, None)
    assert edited.settings.model_copy(update={"interventions": None}) == clean.settings
    effect, sweep = events["effect"][-1], events["sweep"][-1]
    assert (sweep.answer.word, sweep.pos) == ("Rome", effect.pos)
    expect(page.locator(".edits li")).to_contain_text(" → ".join(edited.settings.interventions[0].tokens))

    # The seed is random, so the first effect may already be at the last token.
    elsewhere = len(events["frame"]) - (2 if events["frame"][-1].pos == effect.pos else 1)
    go_to(page, elsewhere)
    button(page, "Measure here").click()
    expect(page.locator("#effects option")).to_have_count(2)
    assert saved(page, tmp_path)["effect"][-1].pos == events["frame"][elsewhere].pos

    exported = download(page, "Save as a page", tmp_path)
    page = new_page(**PHONE)
    page.goto(exported.as_uri())
    page.get_by_label("Where it was measured").select_option(index=0)
    expect(page.locator("#verdict")).to_contain_text(effect.message)
    expect(page.locator("#answers .control")).to_have_count(5 * len(effect.answers))
    expect(page.locator("#sweep-map tbody td")).to_have_count((len(sweep.bands) + 1) * len(sweep.positions))
    expect(button(page, "Where does it matter?")).to_be_hidden()


def test_a_finger_narrows_an_edit_on_the_grid(live, tiny_server):
    page = live(tiny_server, **PHONE)
    chat(page, MESSAGE)
    go_to(page, 4)
    page.locator("#token").tap()
    button(page, "Swap for…").tap()
    button(page, "Narrow on the grid").tap()
    wait_for_answers(page)
    touch = page.context.new_cdp_session(page)
    for kind, cell in [("touchStart", "4-1"), ("touchMove", "5-1"), ("touchMove", "5-2")]:
        box = page.locator(f"#cell-{cell}").bounding_box()
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        settle(page)
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    for label, value in {"First layer": "1", "Last layer": "2", "First position": "4", "Last position": "5"}.items():
        expect(page.get_by_label(label)).to_have_value(value)
    # A focused field would bring up the keyboard over the grid.
    expect(page.locator("#grid-scroll")).to_be_focused()


def test_edits_are_narrowed_on_the_grid_stacked_kept_in_force_and_taken_off(live, tiny_server, tmp_path):
    page = live(tiny_server)
    chat(page, MESSAGE)
    go_to(page, 4)
    button(page, "Inject a word").click()
    page.get_by_label("Word", exact=True).fill("spider")
    page.get_by_label("Strength").fill("5")
    button(page, "Narrow on the grid").click()
    wait_for_answers(page)
    page.locator("#cell-4-1").hover()
    page.mouse.down()
    page.locator("#cell-6-2").hover()
    page.mouse.up()
    expect(page.locator(".picked")).to_have_count(6)
    button(page, "Run").click()
    wait_for_run(page, "2 of 2")

    go_to(page, len(saved(page, tmp_path)["frame"]) - 1)
    removed = page.locator("#ranking b").first.inner_text()
    page.locator("#ranking button").first.click()
    button(page, "Remove").click()
    wait_for_run(page, "3 of 3")
    expect(page.locator("#in-force")).to_contain_text(f"amplify spider, remove {removed}")
    chat(page, "And then?")
    expect(button(page, "Run it unedited")).to_be_visible()
    button(page, "Regenerate").last.click()
    wait_for_run(page, "2 of 2")
    button(page, "Take off amplify spider").last.click()
    wait_for_run(page, "3 of 3")

    users = saved(page, tmp_path)["user"]
    stacks = [user.settings.interventions or [] for user in users]
    both = ["steer", "ablate"]
    assert [[edit.op for edit in stack] for stack in stacks] == [[], ["steer"], both, both, both, ["ablate"]]
    assert [user.baseline for user in users] == [None, users[0].turn, users[0].turn, None, None, users[4].turn]
    steer = stacks[4][0]
    assert (steer.strength, steer.layers, steer.from_pos, steer.to_pos) == (5, [1, 2], 4, 6)
    view(page, "Compare")
    expect(page.locator("#replies h3")).to_have_text([f"amplify spider, remove {removed}", f"remove {removed}"])


def test_the_page_and_python_agree_on_unspoken_words_a_why_and_a_decomposition(live, tiny_server, tmp_path):
    page = live(tiny_server)
    chat(page, MESSAGE)
    page.get_by_role("button", name="Why did it say").click()
    expect(page.locator("#why-story")).to_contain_text("Random removals")
    view(page, "Grid")
    page.locator("#grid .current .cell").first.click()
    expect(page.locator("#decomposition")).to_contain_text("Made of")

    events = saved(page, tmp_path)
    (why,), (decomposition,) = events["why"], events["decomposition"]
    expect(page.locator("#decomposition .chip b")).to_have_text([part.word for part in decomposition.parts])
    assert why.pos == decomposition.pos - 1
    (turn,) = load_session(download(page, "Save as JSON", tmp_path)).turns
    expect(page.get_by_role("group", name="Unspoken").locator("b")).to_have_text(list(turn.unspoken().word[:4]))

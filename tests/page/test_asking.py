"""Watching, the grid, lenses and vocabularies, against the real server on a tiny random model."""

import json

import pytest
from playwright.sync_api import expect

from tests.page.driving import PHONE, button, chat, download, go_to, saved, view, wait_for_answers, word
from tests.support.lenses import save_reference_form
from tests.support.server import Server

MESSAGE = "The capital of France is"
# The message starts after the template's three tokens.
FRAME = 6


@pytest.fixture(scope="module")
def server(tiny_folder, tmp_path_factory):
    second = save_reference_form(tmp_path_factory.mktemp("lens") / "second.pt")
    with Server(tiny_folder(), "--layers", "0,2", "--second-lens", str(second)) as server:
        yield server


def watch(page, words):
    view(page, "Paths")
    page.get_by_label("Watch a word").fill(words)
    page.keyboard.press("Enter")


def row_at(answers, pos, **wanted):
    """The last row for a position among the answers that have these fields."""
    matching = [answer for answer in answers if all(getattr(answer, name) == value for name, value in wanted.items())]
    return [row for answer in matching for row in answer.rows if row.pos == pos][-1]


def column(page):
    return page.locator("#grid .current .cell b")


def test_a_word_is_watched_after_a_turn_and_during_the_next(live, server, new_page, tmp_path):
    page = live(server)
    chat(page, MESSAGE)
    go_to(page, FRAME)
    watch(page, "Paris, Quixotic")
    expect(page.locator("#landmarks tr").last).to_contain_text("read as a whole")
    page.get_by_label("Every layer").check()
    expect(page.locator("#by-layer .series").first.locator(".point")).to_have_count(4)
    events = saved(page, tmp_path)
    track = row_at(events["watched"], FRAME, layers=[0, 1, 2, 3]).watch["Paris"]
    titles = page.locator("#by-layer .series").first.locator(".point title").all_text_contents()
    assert [int(title.rpartition("rank ")[2].split(",")[0]) for title in titles] == track.rank
    peak = track.p.index(max(track.p[:-1]))  # The last block is the output, and no reading of the lens.
    expect(page.locator("#landmarks td").first).to_contain_text(f"peaks at layer {peak}")
    assert all(frame.watch is None for frame in events["frame"])

    button(page.locator("#pins"), "Paris").click()
    layer = max([0, 2], key=track.p.__getitem__)
    expect(page.locator("#inspector-facts dd").first).to_contain_text(f"at layer {layer}, rank {track.rank[layer]}")
    assert page.locator("#heatmap").evaluate("inkedShare") > 0.6
    button(page, "Close inspector").click()
    button(page, "Stop watching Quixotic").click()
    chat(page, "And Italy?")
    assert list(saved(page, tmp_path)["frame"][-1].watch) == ["Paris"]

    page.reload()
    expect(page.locator(".pin b")).to_have_text(["Paris"])
    assert len(saved(page, tmp_path)["watched"]) >= len(events["watched"])
    exported = download(page, "Save as a page", tmp_path)
    page = new_page(**PHONE)
    page.goto(f"{exported.as_uri()}#frame={FRAME}&view=paths&depth=all")
    expect(page.locator("#by-layer .series").first.locator(".point title")).to_have_text(titles)
    watch(page, "Rome")
    expect(page.locator("#paths-note")).to_have_text("Rome: not recorded here, and there is no model to ask.")


def test_the_grid_is_read_on_demand_and_live_only_while_it_is_open(live, server, tmp_path):
    page = live(server)
    chat(page, MESSAGE)
    go_to(page, FRAME)
    view(page, "Grid")
    row = row_at(saved(page, tmp_path)["reading"], FRAME)
    expect(column(page)).to_have_text([top[0][0] for top in [*row.cells, row.next]])
    expect(page.locator("#top-ten b")).to_have_text([token for token, _ in row.next])
    column(page).first.click()
    expect(page.locator("#top-ten b")).to_have_text([entry for entry, _ in row.cells[0]])
    page.keyboard.press("ArrowDown")
    expect(page.locator("#cell-name")).to_contain_text("layer 2")
    page.keyboard.press("Shift+ArrowRight")
    expect(page.locator("#span")).to_have_text(f"positions {FRAME}\N{EN DASH}{FRAME + 1}, layer 2")
    expect(page.locator(".picked")).to_have_count(2)

    button(page, "Read every layer").click()
    row = row_at(saved(page, tmp_path)["reading"], FRAME + 1, layers=[0, 1, 2, 3])
    expect(column(page)).to_have_text([top[0][0] for top in [*row.cells, row.next]])
    page.locator("#grid-scroll").press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("#inspected")).to_have_text(row.cells[2][0][0])

    chat(page, "On the grid")
    view(page, "Cloud")
    chat(page, "Off it")
    events = saved(page, tmp_path)
    starts = [len(user.before or []) for user in events["user"]]
    with_cells = [frame.pos for frame in events["frame"] if frame.cells]
    assert with_cells[0] == starts[1]
    assert events["frame"][-1].cells is None


def test_every_view_follows_the_lens_and_two_stand_side_by_side(live, server, tmp_path):
    page = live(server)
    chat(page, MESSAGE)
    go_to(page, FRAME)
    seen = {}
    for lens in ["second", "logit"]:
        page.get_by_label("Lens", exact=True).select_option(lens)
        seen[lens] = [thought.w for thought in row_at(saved(page, tmp_path)["reading"], FRAME, lens=lens).thoughts]
        expect(page.locator("#ranking b")).to_have_text(seen[lens][:7])
        expect(page.locator('#ledger [aria-current="true"] i')).to_have_text(seen[lens][:3])
        expect(word(page, seen[lens][0])).to_be_visible()
    assert seen["logit"] != seen["second"]

    page.get_by_label("Second lens, side by side").select_option("second")
    for side, (own, other) in enumerate([("logit", "second"), ("second", "logit")]):
        only = [entry for entry in seen[own] if entry not in seen[other]]
        assert only
        expect(page.locator(".only-here").nth(side).locator("b")).to_have_text(only[:6])
    expect(page.locator('#ledger [aria-current="true"] i')).to_have_text(seen["logit"][:3] + seen["second"][:3])
    view(page, "Grid")
    expect(column(page)).to_have_count(5)
    watch(page, "Paris")
    expect(page.locator("#by-layer .dashed .point")).to_have_count(2)
    # A saved file opens on the main lens, so saving watches the word through that too.
    assert {answer.lens for answer in saved(page, tmp_path)["watched"] if answer.rows} == {"main", "logit", "second"}


def test_a_vocabulary_rereads_past_turns_even_of_a_file_that_the_server_never_ran(live, server, tmp_path):
    page = live(server)
    chat(page, "12 + 5")
    chat(page, "猫")
    page.get_by_label("Vocabulary", exact=True).select_option("tokens")
    chat(page, "Again")
    events = saved(page, tmp_path)
    assert [user.settings.vocabulary for user in events["user"]] == ["english", "english", "tokens"]
    assert {answer.turn for answer in events["reading"]} == {user.turn for user in events["user"][:2]}

    text = download(page, "Save as JSON", tmp_path).read_text(encoding="utf-8")
    for user in events["user"]:
        text = text.replace(user.turn, f"other-{user.turn}")
    unread = [event for event in json.loads(text) if event["type"] != "reading"]
    page.set_input_files("#file", {"name": "a.json", "mimeType": "text/plain", "buffer": json.dumps(unread).encode()})
    expect(page.locator("#recording b")).to_have_text("a.json")
    frame = [frame.pos for frame in events["frame"]].index(len(events["user"][1].before) + 4)
    go_to(page, frame)
    wait_for_answers(page)
    row = row_at(events["reading"], events["frame"][frame].pos, turn=events["user"][1].turn)
    expect(page.locator("#ranking b")).to_have_text([thought.w for thought in row.thoughts[:7]])
    expect(page.locator("#notice")).to_be_hidden()

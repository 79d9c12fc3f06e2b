"""The views of questions and edits with no model behind them, on real sessions and on older ones."""

import pytest
from playwright.sync_api import expect

from benchmarks.sessions import long_session
from tests.fixtures.samples import ASK, SWAP, events_in
from tests.page import story
from tests.page.driving import DESKTOP, PHONE, button, expect_frame, go_to, lit, settle, view, word


def open_at(new_page, site, sample, place, **options):
    page = new_page(**options)
    page.goto(f"{site.publish(events_in(sample))}#{place}")
    expect(page.locator(".summary").first).to_be_attached()
    return page


def test_paths_shows_paris_under_two_lenses_and_links_keep_the_view(new_page, site):
    page = open_at(new_page, site, ASK, "frame=4&view=paths&beside=logit&depth=all&pin=Paris")
    ignitions = page.locator("#landmarks td:nth-child(2) div:first-child")
    expect(ignitions).to_have_count(2)
    through_main, through_logit = (int(text.rpartition(" ")[2]) for text in ignitions.all_text_contents())
    assert through_main < through_logit

    view(page, "Grid")
    expect(page.locator("#grid .current .next b")).to_have_text("␣Paris")
    expect(page.locator("#grid .current")).to_contain_class("outside")
    button(page, "Fewer layers").click()
    page.get_by_label("Vocabulary", exact=True).select_option("words")
    go_to(page, 14)
    button(page, "Share").click()
    link = page.get_by_label("Link to this frame").input_value()
    page = new_page()
    page.goto(link)
    expect(page.locator("#grid .current .cell")).to_have_count(9 + 9 + 1)
    view(page, "Cloud")
    expect(word(page, "7").first).to_contain_class("tag-next")


def test_a_recorded_swap_shows_where_the_runs_part(new_page, site):
    page = open_at(new_page, site, SWAP, "frame=33")
    expect(page.locator("#to-parting")).to_contain_text("“Paris” becomes “Rome”")
    assert lit(page, "parted") == "Paris|Rome"
    expect(page.locator("#clouds .pane").first.locator('[value="paris"]')).to_contain_class("tag-next")
    expect(page.locator("#clouds .pane").last.locator('[value="rome"]')).to_contain_class("tag-next")
    expect(page.get_by_role("group", name="Lost")).to_contain_text("france")
    expect(page.get_by_role("group", name="Gained")).to_contain_text("italy")
    expect(page.locator("#parting")).to_be_visible()
    button(page, "Where it matters").click()
    page.locator("#sweep-map tbody td").first.click()
    expect_frame(page, 19)


@pytest.mark.parametrize(("screen", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"])
def test_each_view_is_legible_and_fits(new_page, site, screen, scheme):
    page = open_at(new_page, site, SWAP, "frame=33", **screen, color_scheme=scheme)
    for name in ["Compare", "Grid", "Paths"]:
        view(page, name)
        settle(page)
        report = page.evaluate("contrastFaults()")
        assert report["faults"] == []
        assert report["checked"] > 50
        assert page.locator(f"#{name.lower()}").evaluate("(view) => view.scrollWidth <= view.clientWidth")


def test_an_old_recording_says_what_it_lacks(replay):
    page = replay(story.WEBS, story.as_original(story.story()))
    expect(page.get_by_label("Lens", exact=True)).to_be_hidden()
    view(page, "Grid")
    expect(page.locator("#top-ten")).to_have_text("This cell: not recorded here, and there is no model to ask.")
    view(page, "Cloud")
    word(page, "spider").click()
    expect(page.locator("#word-actions button:visible")).to_have_count(0)


def test_the_grid_of_a_long_session_has_only_the_columns_in_view(replay):
    page = replay(1500, long_session(3000))
    view(page, "Grid")
    expect(page.locator("#grid .current")).to_be_in_viewport()
    page.keyboard.press("End")
    expect(page.locator('#grid [aria-rowindex="3000"]')).to_be_in_viewport()
    assert page.locator("#grid .column").count() < 20

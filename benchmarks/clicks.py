"""Times each feature from the click to the painted answer, in headless Chromium on a real server.

python -m benchmarks.clicks [the flags of `sublens serve`]
"""

import shutil
import time
from collections.abc import Callable, Iterator

import transformers
import typer
from playwright.sync_api import Page, sync_playwright

from benchmarks.client import served
from benchmarks.workload import message_of, show
from sublens.cli.options import with_shared_flags
from sublens.common.options import Options

_QUESTION = "Which city is the capital of France? Answer with one word."
_EARLIER_TURNS = 3
_EARLIER_TOKENS = 120
_PATIENCE_MS = 120_000
_NEXT_FRAME = "new Promise(requestAnimationFrame)"
_QUIET = """async () => {
  for (let frames = 0; frames < 6; frames++) {
    await new Promise(requestAnimationFrame);
    if (document.getElementById("working").textContent || document.getElementById("send").hidden) frames = 0;
  }
}"""


def _until(page: Page, selector: str) -> None:
    """Lets the page draw first, or what was there before the click would count."""
    page.evaluate(_NEXT_FRAME)
    page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector)
    page.evaluate(_NEXT_FRAME)


def _timings(page: Page) -> Iterator[tuple[str, float]]:
    def timed(action: Callable[[], object], selector: str, settled: bool = True) -> float:
        if settled:
            page.evaluate(_QUIET)
        started = time.perf_counter()
        action()
        _until(page, selector)
        return time.perf_counter() - started

    def click(selector: str) -> Callable[[], None]:
        return lambda: page.dispatch_event(selector, "click")

    def tab(view: str) -> Callable[[], None]:
        return click(f"#view-tabs [value={view}]")

    def choose(menu: str, value: str) -> Callable[[], object]:
        return lambda: page.select_option(menu, value, force=True)

    turn = f".turn:nth-child({page.locator('.turn').count() + 1})"
    page.fill("#message", _QUESTION)
    yield "Send, to the whole reply", timed(click("#send"), f"{turn} .summary")
    why = timed(click(f"{turn} button:has-text('Why did it say')"), "#why-rows tr")
    yield "Why, the estimates", why
    yield "Why, with removals", why + timed(lambda: page.evaluate(_QUIET), "#why-rows tr", settled=False)
    page.press("#scrubber", "End")
    page.keyboard.press("w")
    page.fill("#watch-word", "Italy")
    yield "Watch a word", timed(lambda: page.keyboard.press("Enter"), "#by-token .peak")
    page.click("#pins [aria-label^=Stop]")
    page.fill("#watch-word", "Eiffel Tower")
    sent = timed(lambda: page.keyboard.press("Enter"), "#pins [aria-label^=Stop]")
    yield "Watch a phrase", sent + timed(lambda: page.evaluate(_QUIET), "#by-token .peak", settled=False)
    page.click("#pins [aria-label^=Stop]")
    yield "Grid", timed(tab("grid"), "#top-ten button")
    yield "A cell's decomposition", timed(page.locator("#grid .current .cell").nth(5).click, "#decomposition .chip")
    yield "Terrain, once built", timed(tab("terrain"), "#terrain .pane button")
    tab("cloud")()
    for name, menu, value, default in (
        ("Logit lens", "#lens", "logit", "main"),
        ("Raw tokens", "#vocabulary", "tokens", "english"),
    ):
        yield name, timed(choose(menu, value), "#cloud .word")
        choose(menu, default)()

    page.evaluate("location.hash = 'word=france'")
    page.click("#swap-this")
    page.get_by_label("Swap for", exact=True).fill("China")
    yield "Swap, to the whole reply", timed(click("#edit-run"), f"{turn}:has(.edits li) .summary")
    yield "Grid, while controls run", timed(tab("grid"), "#top-ten button", settled=False)
    yield "Controls, from there", timed(tab("compare"), "#verdict .verdict", settled=False)
    first = timed(click("#sweep-start"), "#sweep-map tbody td")
    yield "Sweep, first column", first
    yield "Sweep, all of it", first + timed(lambda: None, "#sweep-busy[hidden]", settled=False)
    yield "A figure's preview", timed(click("#share-button"), "#figures img[src]")


@with_shared_flags
def benchmark(options: Options) -> None:
    with served(options) as server, sync_playwright() as playwright:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model or server.model, revision=options.revision)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        columns = []
        for earlier in (0, _EARLIER_TURNS):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(_PATIENCE_MS)
            page.goto(f"http://localhost:{server.socket.remote_address[1]}")
            page.click("[data-opens=settings]")
            page.get_by_label("Length").fill("20")
            page.get_by_label("Temperature").fill("0")
            page.click("#settings .close")
            for seed in range(earlier):
                page.fill("#message", message_of(_EARLIER_TOKENS, tokenizer, seed))
                page.click("#send")
                _until(page, f".turn:nth-child({seed + 1}) .summary")
            columns.append(dict(_timings(page)))
            page.close()
    print(f"| {server.model} | first turn | after {_EARLIER_TURNS} long turns |\n|---|---|---|")
    show((name, f"{seconds:.2f} s", f"{columns[1][name]:.2f} s") for name, seconds in columns[0].items())


if __name__ == "__main__":
    typer.run(benchmark)

"""The terrain's build, and how smoothly the page draws it: `python -m benchmarks.terrain MODEL...`."""

import shutil
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated
from unittest.mock import patch

import typer
from playwright.sync_api import sync_playwright

from benchmarks.page import PAGE
from sublens.analysis.terrain import cache as surveyor
from sublens.api.startup import start
from sublens.common.options import Options
from sublens.engine.engine import Engine
from sublens.protocol.events import Done
from sublens.protocol.files import read_session
from sublens.protocol.page import session_html
from sublens.protocol.questions import AskTerrain
from sublens.protocol.requests import Chat
from sublens.protocol.terrain import Terrain

_DEMO = PAGE.parent / "demo" / "ask.json"

# Presses a key in every frame, or in none, and counts the frames.
_FRAME_RATE = """async ([seconds, key]) => {
  const next = () => new Promise(requestAnimationFrame);
  const pane = document.querySelector("#terrain .pane");
  const started = await next();
  let [frames, now] = [0, started];
  for (; now - started < seconds * 1000; frames++) {
    if (key) pane.dispatchEvent(new KeyboardEvent("keydown", {key, shiftKey: true, cancelable: true}));
    now = await next();
  }
  return frames / (now - started) * 1000;
}"""


def _reply_speed(engine: Engine) -> float:
    *_, done = engine.stream(Chat(prompt="One, two, three, four,", max_tokens=60, temperature=0))
    assert isinstance(done, Done) and done.timings
    return done.timings.reply_tokens / done.timings.reply_s


def _ask(engine: Engine) -> Terrain | None:
    return next((event for event in engine.stream(AskTerrain()) if isinstance(event, Terrain)), None)


def measure_build(name: str) -> None:
    with TemporaryDirectory() as empty, patch.object(surveyor, "cached_assets_path", lambda *_: Path(empty)):
        engine = start(Options(model=name, lens="logit", device="cpu", compile=False))
        alone = median(_reply_speed(engine) for _ in range(3))
        started = time.perf_counter()
        _ask(engine)
        beside = median(_reply_speed(engine) for _ in range(3))
        chatting = time.perf_counter() - started
        while not (terrain := _ask(engine)):
            time.sleep(0.1)
    print(f"{name}: {time.perf_counter() - started:.0f} s, the first {chatting:.0f} of them beside a chat")
    print(f"reply speed meanwhile: {beside / alone:.0%}; size: {len(terrain.to_json()) / 1000:.0f} KB")
    print(f"related: {terrain.related}\nkept: {terrain.kept}")


def measure_page() -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        export = Path(folder) / "session.html"
        export.write_text(session_html(read_session(_DEMO)), encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for scale in (1, 2):
            page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=scale)
            page.goto(f"{export.as_uri()}#frame=0&view=terrain")
            page.wait_for_selector("#terrain .pane button")
            page.wait_for_timeout(1000)
            rates = {}
            for doing, key in [("sweeping", "s"), ("playing", " ")]:
                page.keyboard.press(key)
                rates[doing] = page.evaluate(_FRAME_RATE, [1.5, None])
            rates["turning"] = page.evaluate(_FRAME_RATE, [3, "ArrowLeft"])
            print(f"pixel ratio {scale}, frames/s:", ", ".join(f"{doing} {rate:.0f}" for doing, rate in rates.items()))
            page.close()


def main(models: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for name in models or []:
        measure_build(name)

    measure_page()


if __name__ == "__main__":
    typer.run(main)

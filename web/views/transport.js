// The playback buttons.
/** @import { View } from "../main.js" */
import { changes } from "../state/memo.js";
import { SPEEDS } from "../state/player.js";
import { byId, fill, h, setPressed } from "./dom.js";

/** @type {View} */
export function transportView({ store, player }) {
  const speed = byId("speed", HTMLSelectElement);
  fill(speed, ...SPEEDS.map((value) => h("option", { value: `${value}` }, `${value}×`)));
  speed.onchange = () => store.update({ speed: Number(speed.value) });
  byId("back").onclick = () => player.step(-1);
  byId("forward").onclick = () => player.step(1);
  byId("play").onclick = () => player.toggle();
  byId("live").onclick = () => player.goLive();
  byId("zoom").onclick = () => store.update({ zoomed: !store.state.zoomed });

  const changed = changes();
  return () => {
    const { mode, zoomed, cursor, recording, source } = store.state;
    const mayGrow = recording === null || source?.kind === "endpoint";
    if (!changed(player.isMoving, mode, zoomed, cursor === null, mayGrow, store.state.speed)) return;
    byId("play").ariaLabel = player.isMoving ? "Pause" : "Play";
    byId("play-icon").setAttribute("href", player.isMoving ? "#i-pause" : "#i-play");
    speed.value = `${store.state.speed}`;
    setPressed(byId("live"), mode === "live");
    setPressed(byId("zoom"), zoomed);
    byId("live").hidden = !mayGrow;
    for (const id of ["back", "play", "forward", "zoom"]) byId(id, HTMLButtonElement).disabled = cursor === null;
  };
}

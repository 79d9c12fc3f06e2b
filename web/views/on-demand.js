// Views that cost nothing until somebody opens them.
/** @import { View } from "../main.js" */
/** @import { Store } from "../state/store.js" */
import { byId, unpack } from "./dom.js";

/**
 * Binds the view when it is first wanted, after unpacking the template in its element, and renders it only while it is.
 * @type {(id: string, view: View, isWanted?: (store: Store) => boolean) => View}
 */
export function onDemand(id, view, isWanted = (/** @type {Store} */ store) => store.view === id) {
  return (app) => {
    let bound = false;
    /** @type {ReturnType<View>} */
    let render;
    return () => {
      const wanted = isWanted(app.store);
      if (byId(id).hidden === wanted) byId(id).hidden = !wanted;
      if (!wanted) return;
      if (!bound) {
        bound = true;
        unpack(byId(id));
        render = view(app);
        // The view may have questions for the model.
        app.store.update();
      }
      render?.();
    };
  };
}

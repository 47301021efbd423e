// An entry in the viewer: its shapes, its names on the image, and its row in the list.

import { claim, reason, truthName } from "./captions.js";
import { button, html, svg } from "./dom.js";
import { partsOf } from "./gallery.js";
import { NONE } from "./outcomes.js";
import { boxOf, geometryOf, shape } from "./shapes.js";

/** The name of the checkbox that shows an entry, which is also its CSS class. */
export const layerOf = (entry) => (entry.isError ? "errors" : entry.outcome.split(" ")[0]);

/** A line from the middle of a prediction to the middle of its object. */
function tie(parts) {
  const middles = parts.map(({ boxes, row }) => boxOf(boxes, row)).map(([x, y, w, h]) => `${x + w / 2} ${y + h / 2}`);
  return parts.length > 1 && svg("path", { class: "tie", d: `M${middles.join("L")}` });
}

/** Some parts of an entry as a group of `shapes`, a group of `names`, and the `tags` that placeTags needs. */
function drawing(entry, parts, attributes) {
  const tags = parts.map(({ boxes, row, kind }) => {
    const isPairedLabel = kind === "truth" && entry.prediction !== NONE;
    const text = isPairedLabel ? truthName(entry.truth) : `${claim(entry)} · ${entry.outcome}`;
    const element = html("span", { class: `tag ${kind}` }, text);
    return { element, geometry: geometryOf(boxes, row), kind, isOptional: isPairedLabel && !entry.isError };
  });
  const shapes = tags.map(({ geometry, kind }) => shape(geometry, kind));
  const names = tags.map(({ element }) => element);
  return { tags, shapes: svg("g", attributes, shapes, tie(parts)), names: html("div", attributes, names) };
}

/** An entry's `drawing` and its `row`. Pointing at any of them lights up all. */
export function listing(entry, { isExplained, onImageClick, onRowClick }) {
  const light = (isLit) => () => {
    for (const node of listed.nodes) node.classList.toggle("lit", isLit);
  };
  const attributes = { class: layerOf(entry), pointerenter: light(true), pointerleave: light(false) };
  const drawn = drawing(entry, partsOf(entry), { ...attributes, click: () => onImageClick(listed) });
  const row = button(
    { ...attributes, click: () => onRowClick(listed) },
    html("b", {}, claim(entry)),
    html("span", { class: "outcome" }, entry.outcome),
    html("small", {}, isExplained && reason(entry)),
  );
  const listed = { ...drawn, entry, row, nodes: [drawn.shapes, drawn.names, row] };
  return listed;
}

/** The `drawing` of the other box that the caption of a miss or a false alarm names, or null if it names none. */
export function counterpart(entry) {
  const { outcomes, drawn } = entry;
  const [part] = partsOf(entry, drawn).filter(
    ({ kind }) => (kind === "truth" ? entry.object : entry.prediction) === NONE,
  );
  if (!part) return null;
  const owner = part.kind === "truth" ? outcomes.ofObject(part.row) : outcomes.ofPrediction(part.row);
  return drawing(owner, [part], { class: "counterpart selected" });
}

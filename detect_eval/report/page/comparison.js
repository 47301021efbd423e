// The page for a comparison: what a model fixed and what it broke, beside the baseline.

import { data } from "./data.js";
import { byId, whole } from "./dom.js";
import { connectFilters, entryFilter, FILTERS } from "./filters.js";
import { Gallery } from "./gallery.js";
import { Outcomes } from "./outcomes.js";
import { bind, start, state, watch } from "./state.js";
import { connectViewer } from "./viewer.js";

const models = data.runs.map((run) => Object.assign(new Outcomes(run, 0), { title: `${run.name}, at ${run.point}` }));
const NO_FALSE_ALARM = ["no false alarm"];

/** By kind of change, each as the baseline's side and the model's. */
function changesOf(model) {
  const [before, after, changes] = [models[0], models[model], data.runs[model].changes];
  const objects = (rows) =>
    Array.from(rows.before, (object, place) => [
      { at: before, entry: before.ofObject(object) },
      { at: after, entry: after.ofObject(rows.after[place]) },
    ]);
  const alarm = (at, prediction) => ({ at, entry: at.ofPrediction(prediction) });
  return {
    lost: objects(changes.lost),
    added: Array.from(changes.added, (row) => [{ at: before, lines: NO_FALSE_ALARM }, alarm(after, row)]),
    found: objects(changes.found),
    removed: Array.from(changes.removed, (row) => [alarm(before, row), { at: after, lines: NO_FALSE_ALARM }]),
  };
}

const errorOf = (sides) => sides.find(({ entry }) => entry?.isError).entry;
const imageOf = (sides) => errorOf(sides).own("image");
const changeGalleries = ["lost", "added", "found", "removed"].map((kind) => new Gallery(kind, 8));

function drawChanges() {
  const model = data.runs[state.model]?.changes ? Number(state.model) : 1;
  const [changes, isWanted] = [changesOf(model), entryFilter()];
  for (const name of document.querySelectorAll(".model-name")) name.textContent = data.runs[model].name;
  for (const gallery of changeGalleries) {
    const all = changes[gallery.name];
    const fitting = all.filter((sides) => isWanted(errorOf(sides)));
    byId(`${gallery.name}-total`).textContent = whole(all.length);
    byId(`${gallery.name}-count`).textContent =
      (fitting.length < all.length ? `${whole(fitting.length)} of ` : "") + whole(all.length);
    gallery.show(fitting, imageOf, (sides) => sides);
  }
}

bind(byId("model"), "model");
connectFilters();
watch(["model", ...FILTERS], drawChanges);
connectViewer();
start();

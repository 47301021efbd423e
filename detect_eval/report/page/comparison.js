// The page for a comparison: what a model fixed and what it broke, beside the baseline.

import { data } from "./data.js";
import { all, byId, whole } from "./dom.js";
import { connectFilters, entryFilter, FILTERS } from "./filters.js";
import { Gallery } from "./gallery.js";
import { connectMarks } from "./marks.js";
import { Outcomes } from "./outcomes.js";
import { bind, start, state, watch } from "./state.js";
import { connectViewer } from "./viewer.js";

const CHANGES_AT_FIRST = 8;
const models = data.runs.map((run) => Object.assign(new Outcomes(run, 0), { title: `${run.name}, at ${run.point}` }));
const chosenModel = () => (data.runs[state.model]?.changes ? Number(state.model) : 1);

/** By kind of change, a list of cards. Each is the baseline's panel and the model's. */
function changesOf(model) {
  const [before, after, changes] = [models[0], models[model], data.runs[model].changes];
  const objects = (rows) =>
    Array.from(rows.before, (object, index) => [
      { outcomes: before, entry: before.ofObject(object) },
      { outcomes: after, entry: after.ofObject(rows.after[index]) },
    ]);
  const falseAlarm = (outcomes, prediction) => ({ outcomes, entry: outcomes.ofPrediction(prediction) });
  const nothing = (outcomes) => ({ outcomes, lines: ["no false alarm"] });
  return {
    lost: objects(changes.lost),
    added: Array.from(changes.added, (row) => [nothing(before), falseAlarm(after, row)]),
    found: objects(changes.found),
    removed: Array.from(changes.removed, (row) => [falseAlarm(before, row), nothing(after)]),
  };
}

const errorOf = (panels) => panels.find(({ entry }) => entry?.isError).entry;
const imageOf = (panels) => errorOf(panels).value("image");
const changeGalleries = ["lost", "added", "found", "removed"].map((kind) => new Gallery(kind, CHANGES_AT_FIRST));

function drawChanges() {
  const model = chosenModel();
  const [changes, isWanted] = [changesOf(model), entryFilter()];
  for (const element of all("[data-model]")) element.hidden = Number(element.dataset.model) !== model;
  for (const element of all(".model-name")) element.textContent = data.runs[model].name;
  for (const gallery of changeGalleries) {
    const total = changes[gallery.name].length;
    const fitting = changes[gallery.name].filter((panels) => isWanted(errorOf(panels)));
    byId(`${gallery.name}-total`).textContent = whole(total);
    byId(`${gallery.name}-count`).textContent =
      fitting.length < total ? `${whole(fitting.length)} of ${whole(total)}` : whole(total);
    gallery.show(fitting, imageOf, (panels) => panels);
  }
}

connectMarks();
bind(byId("model"), "model");
connectFilters();
watch(["model", ...FILTERS], drawChanges);
connectViewer(() => [models[0], models[chosenModel()]]);
start();

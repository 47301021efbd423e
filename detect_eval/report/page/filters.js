// The search box and the menus that narrow a list of errors down.

import { data } from "./data.js";
import { all, byId, html } from "./dom.js";
import { classesByName, loosely } from "./names.js";
import { bind, state, watch } from "./state.js";

const ERROR_FILTERS = ["class", "error", "size"];
export const FILTERS = ["name", "slice", ...ERROR_FILTERS];
const MAX_SLICE_VALUES = 2000;
let looseImageNames;

const option = (value, text) => html("option", { value }, text);

function menu(name, everything, options) {
  const select = html("select", { name, "aria-label": everything }, option("", everything), options);
  if (options.length) byId("filters").append(select);
  bind(select, name);
}

/** Paper has no menus, and some lists are far from them, so each filtered list names its filters. */
function nameActiveFilters() {
  const menus = all("#filters select").filter((select) => select.value);
  const texts = menus.map(({ name, selectedOptions: [{ text }] }) => (name === "slice" ? text : `${name}: ${text}`));
  if (state.name) texts.unshift(`image name: “${state.name}”`);
  for (const line of all(".active-filters")) {
    line.hidden = texts.length === 0;
    line.textContent = `Filtered by ${texts.join("; ")}.`;
  }
}

export function connectFilters() {
  bind(byId("filters").querySelector("input"), "name");
  const numbered = (texts) => texts.map((text, index) => option(index, text));
  const slices = data.slices.map(({ by, values }, slicing) => {
    const options = values
      .slice(0, MAX_SLICE_VALUES)
      .map((text, index) => option(`${slicing}_${index}`, `${by}: ${text}`));
    return html("optgroup", { label: by }, options);
  });
  const occurring = new Set(
    data.runs.flatMap((run) => [...new Set(run.objects.label), ...new Set(run.predictions.label)]),
  );
  const classes = classesByName
    .filter((label) => occurring.has(label))
    .map((label) => option(label, data.classes[label]));
  menu("class", "Any class", classes);
  menu("error", "Any error type", numbered(data.errorTypes));
  menu("size", "Any size", numbered(data.sizes));
  menu("slice", "Any slice", slices);
  watch(FILTERS, nameActiveFilters);
}

/** Return a test of an image's name and slice. */
export function imageFilter() {
  const wanted = loosely(state.name ?? "");
  if (wanted) looseImageNames ??= data.images.names.map(loosely);
  const [slicing, value] = (state.slice ?? "").split("_");
  const ofImage = data.slices[slicing]?.ofImage;
  return (image) => (!wanted || looseImageNames[image].includes(wanted)) && (!ofImage || ofImage[image] === +value);
}

export const hasErrorFilter = () => ERROR_FILTERS.some((name) => name in state);

/** Return a test of an error's class, type and size. Where it has a prediction and an object, either may fit. */
export function errorFilter() {
  const fits = (name, ...values) => !(name in state) || values.includes(Number(state[name]));
  if (!hasErrorFilter()) return () => true;
  return (entry) =>
    fits("class", entry.predicted, entry.truth) &&
    fits("error", entry.error) &&
    (!data.sizes.length || fits("size", entry.value("size"), entry.outcomes.run.objects.size[entry.object]));
}

/** Return a test of an error and of its image. */
export function entryFilter() {
  const [passes, isWanted] = [imageFilter(), errorFilter()];
  return (entry) => passes(entry.value("image")) && isWanted(entry);
}

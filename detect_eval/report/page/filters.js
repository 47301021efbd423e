// The search box and the menus that narrow a list of errors down.

import { data } from "./data.js";
import { byId, html } from "./dom.js";
import { classesByName, loosely } from "./names.js";
import { bind, state } from "./state.js";

const ERROR_FILTERS = ["class", "error", "size"];
export const FILTERS = ["name", "slice", ...ERROR_FILTERS];
const MOST_SLICE_VALUES = 2000;
let looseImageNames;

const option = (value, text) => html("option", { value }, text);

function menu(name, everything, options) {
  const select = html("select", { name, "aria-label": everything }, option("", everything), options);
  if (options.length) byId("filters").append(select);
  bind(select, name);
}

export function connectFilters() {
  bind(byId("filters").querySelector("input"), "name");
  const numbered = (texts) => texts.map((text, place) => option(place, text));
  const slices = data.slices.map(({ by, values }, division) => {
    const options = values.slice(0, MOST_SLICE_VALUES).map((text, at) => option(`${division}_${at}`, `${by}: ${text}`));
    return html("optgroup", { label: by }, options);
  });
  const classes = classesByName.map((label) => option(label, data.classes[label]));
  menu("class", "Any class", classes);
  menu("error", "Any error type", numbered(data.errorTypes));
  menu("size", "Any size", numbered(data.sizes));
  menu("slice", "Any slice", slices);
}

/** A test of an image's name and slice. */
export function imageFilter() {
  const wanted = loosely(state.name ?? "");
  if (wanted) looseImageNames ??= data.images.names.map(loosely);
  const [division, value] = (state.slice ?? "").split("_");
  const ofImage = data.slices[division]?.ofImage;
  return (image) => (!wanted || looseImageNames[image].includes(wanted)) && (!ofImage || ofImage[image] === +value);
}

export const hasErrorFilter = () => ERROR_FILTERS.some((name) => name in state);

/** A test of an error's class, type and size. Where it has a prediction and an object, either may fit. */
export function errorFilter() {
  const fits = (name, ...values) => !(name in state) || values.includes(Number(state[name]));
  if (!hasErrorFilter()) return () => true;
  return (entry) =>
    fits("class", entry.predicted, entry.truth) &&
    fits("error", entry.error) &&
    (!data.sizes.length || fits("size", entry.own("size"), entry.at.run.objects.size[entry.object]));
}

/** A test of an error and of its image. */
export function entryFilter() {
  const [passes, isWanted] = [imageFilter(), errorFilter()];
  return (entry) => passes(entry.own("image")) && isWanted(entry);
}

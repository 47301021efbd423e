// The table of classes, which sorts, filters and grows on request.

import { data } from "./data.js";
import { button, byId, counted, fill, html, on, whole } from "./dom.js";
import { showClass } from "./matrix.js";
import { classesByName, findClasses } from "./names.js";
import { current, own } from "./slider.js";
import { bind, state, update, watch } from "./state.js";

const CLASSES_AT_FIRST = 15;
const hasManyClasses = data.classes.length > CLASSES_AT_FIRST;
const placeByName = new Map(classesByName.map((label, place) => [label, place]));
let classRows = CLASSES_AT_FIRST;

const ratioText = (ratio) => (Number.isNaN(ratio) ? "-" : ratio.toFixed(3));

/** A column has a `value` for each class, which `text` spells, and may have a `mean` and a `pooled` total. */
const countColumn = (title, name) => ({
  title,
  value: (label, point) => point.ofClass(name, label),
  text: whole,
  pooled: (point) => whole(point[name]),
});

const ratioColumn = (title, name) => ({
  title,
  value: (label, point) => (point.ofClass(name, label) < 0 ? Number.NaN : point.ofClass(name, label) / 1000),
  text: ratioText,
  mean: (point) => point.mean[name],
  pooled: (point) => point.pooled[name],
  worstIsLow: true,
});

const thresholdColumn = {
  title: "Threshold",
  value: (label, point) => Number(point.position === own.position ? data.classThresholds[label] : point.label),
  text: String,
};

const COLUMNS = [
  { title: "Class", value: (label) => placeByName.get(label), worstIsLow: true },
  ...(data.classThresholds ? [thresholdColumn] : []),
  {
    title: "Objects",
    value: (label, point) => point.ofClass("tp", label) + point.ofClass("fn", label),
    text: whole,
    pooled: (point) => whole(point.tp + point.fn),
  },
  countColumn("TP", "tp"),
  countColumn("FP", "fp"),
  countColumn("FN", "fn"),
  ratioColumn("Precision", "precision"),
  ratioColumn("Recall", "recall"),
  ratioColumn("F1", "f1"),
  { title: "AP", value: (label) => Number(data.ap[label]), text: ratioText, mean: () => data.meanAp, worstIsLow: true },
];

/** `state.sort` is a column's title, after a minus if it falls. Few classes start in the matrix's order. */
function sorting() {
  const sort = state.sort ?? (hasManyClasses ? "-FN" : "");
  return { by: COLUMNS.find(({ title }) => title === sort.replace("-", "")), sign: sort.startsWith("-") ? -1 : 1 };
}

function sortedClasses(point) {
  const { by, sign } = sorting();
  return findClasses(state.classes ?? "")
    .map((label) => ({ label, value: by?.value(label, point) ?? label }))
    .sort((a, b) => Number.isNaN(a.value) - Number.isNaN(b.value) || sign * (a.value - b.value) || 0)
    .map(({ label }) => label);
}

function columnHeading(column) {
  const { by, sign } = sorting();
  const falls = column === by ? sign > 0 : !column.worstIsLow;
  const click = () => update({ sort: (falls ? "-" : "") + column.title });
  const order = column !== by ? "none" : sign > 0 ? "ascending" : "descending";
  return html("th", { scope: "col", "aria-sort": order }, button({ "data-key": column.title, click }, column.title));
}

function drawClasses() {
  const { tHead, tBodies, tFoot } = byId("class-table");
  const point = current();
  const row = (name, text) => {
    const cells = COLUMNS.slice(1).map((column) => html("td", {}, text(column)));
    return html("tr", {}, html("th", { scope: "row" }, name), cells);
  };
  const classRow = (label) => {
    const click = () => [showClass(label), byId("explore").scrollIntoView()];
    const name = button({ "data-key": label, click }, data.classes[label]);
    return row(name, (column) => column.text(column.value(label, point)));
  };
  const averageRow = (name) => row(name, (column) => column[name]?.(point) ?? "");

  const found = sortedClasses(point);
  const shown = state.printing ? found : found.slice(0, classRows);
  fill(tHead, [html("tr", {}, COLUMNS.map(columnHeading))]);
  fill(tBodies[0], shown.map(classRow));
  fill(tFoot, ["mean", "pooled"].map(averageRow));
  byId("class-paging").hidden = shown.length === data.classes.length;
  byId("class-count").textContent = found.length
    ? `${whole(shown.length)} of ${counted(data.classes.length, "class", "classes")}.`
    : `No class is named like “${state.classes}”.`;
  byId("class-more").hidden = shown.length === found.length;
}

export function connectClasses() {
  byId("filter").hidden = !hasManyClasses;
  bind(byId("filter"), "classes");
  on("class-more", "click", () => {
    classRows *= 4;
    drawClasses();
  });
  watch(["threshold", "classes", "sort", "printing"], drawClasses);
}

// The table of classes, which sorts, filters and grows on request.

import { ANY } from "./axis.js";
import { data } from "./data.js";
import { button, byId, counted, fill, html, on, whole } from "./dom.js";
import { showCell, showClass } from "./matrix.js";
import { classesByName, findClasses } from "./names.js";
import { current, own } from "./slider.js";
import { bind, goToSection, listLengths, saveSoon, state, update, watch } from "./state.js";

const CLASSES_AT_FIRST = 15;
const hasManyClasses = own.classesInUse.size > CLASSES_AT_FIRST;
const rankByName = new Map(classesByName.map((label, rank) => [label, rank]));
listLengths.classes ??= CLASSES_AT_FIRST;

const ratioText = (ratio) => (Number.isNaN(ratio) ? "-" : ratio.toFixed(3));

/**
 * A column has a `value` for each class, which `text` formats. It may have a `mean` and a `micro` total, and a `cell`
 * of the matrix that a class's value opens.
 */
const countColumn = (title, name, cell) => ({
  title,
  cell,
  value: (label, point) => point.ofClass(name, label),
  text: whole,
  micro: (point) => whole(point[name]),
});

const ratioColumn = (title, name) => ({
  title,
  value: (label, point) => (point.ofClass(name, label) < 0 ? Number.NaN : point.ofClass(name, label) / 1000),
  text: ratioText,
  mean: (point) => point.mean[name],
  micro: (point) => point.micro[name],
  worstIsLow: true,
});

const thresholdColumn = {
  title: "Threshold",
  value: (label, point) => Number(point.position === own.position ? data.classThresholds[label] : point.label),
  text: String,
};

const COLUMNS = [
  { title: "Class", value: (label) => rankByName.get(label), worstIsLow: true },
  ...(data.classThresholds ? [thresholdColumn] : []),
  {
    title: "Objects",
    value: (label, point) => point.ofClass("tp", label) + point.ofClass("fn", label),
    text: whole,
    micro: (point) => whole(point.tp + point.fn),
  },
  countColumn("TP", "tp", (label) => [label, label]),
  countColumn("FP", "fp", (label) => [label, ANY]),
  countColumn("FN", "fn", (label) => [ANY, label]),
  ratioColumn("Precision", "precision"),
  ratioColumn("Recall", "recall"),
  ratioColumn("F1", "f1"),
  { title: "AP", value: (label) => Number(data.ap[label]), text: ratioText, mean: () => data.meanAp, worstIsLow: true },
];

/** `state.sort` is a column's title, after a minus for descending order. Few classes start in the matrix's order. */
function sorting() {
  const sort = state.sort ?? (hasManyClasses ? "-FN" : "");
  return { by: COLUMNS.find(({ title }) => title === sort.replace("-", "")), sign: sort.startsWith("-") ? -1 : 1 };
}

function sortedClasses(point) {
  const { by, sign } = sorting();
  return findClasses(state.classes ?? "")
    .filter((label) => point.classesInUse.has(label))
    .map((label) => ({ label, value: by?.value(label, point) ?? label }))
    .sort((a, b) => Number.isNaN(a.value) - Number.isNaN(b.value) || sign * (a.value - b.value) || 0)
    .map(({ label }) => label);
}

function columnHeading(column) {
  // Chromium does not repeat buttons at the top of each printed page.
  if (state.printing) return html("th", { scope: "col" }, column.title);
  const { by, sign } = sorting();
  const descends = column === by ? sign > 0 : !column.worstIsLow;
  const click = () => update({ sort: (descends ? "-" : "") + column.title });
  const order = column !== by ? "none" : sign > 0 ? "ascending" : "descending";
  return html("th", { scope: "col", "aria-sort": order }, button({ "data-key": column.title, click }, column.title));
}

function classCell(column, label, point) {
  const value = column.value(label, point);
  if (!column.cell || value === 0) return column.text(value);
  const click = () => {
    showCell(...column.cell(label));
    goToSection("cell");
  };
  const attributes = { "data-key": `${column.title}/${label}`, title: `Show the ${column.title} of this class`, click };
  return button(attributes, column.text(value));
}

/** What the table leaves out, in words. */
function omissions(shown, found, inUse) {
  const [unused, classes] = [data.classes.length - inUse, (count) => counted(count, "class", "classes")];
  if (state.classes && found === 0)
    return `No class with objects or kept predictions is named like “${state.classes}”.`;
  return [
    shown < inUse && `${whole(shown)} of ${classes(inUse)}${state.classes ? `, filtered by “${state.classes}”` : ""}.`,
    unused > 0 && `Left out: ${classes(unused)} with no objects and no kept predictions.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function drawClasses() {
  const { tHead, tBodies, tFoot } = byId("class-table");
  const point = current();
  const row = (name, text) => {
    const cells = COLUMNS.slice(1).map((column) => html("td", {}, text(column)));
    return html("tr", {}, html("th", { scope: "row" }, name), cells);
  };
  const classRow = (label) => {
    const click = () => {
      showClass(label);
      goToSection("confusion-matrix");
    };
    const name = button({ "data-key": label, click }, data.classes[label]);
    return row(name, (column) => classCell(column, label, point));
  };
  const averageRow = (name) => row(name, (column) => column[name]?.(point) ?? "");

  const found = sortedClasses(point);
  const shown = state.printing ? found : found.slice(0, listLengths.classes);
  fill(tHead, [html("tr", {}, COLUMNS.map(columnHeading))]);
  fill(tBodies[0], shown.map(classRow));
  fill(tFoot, ["mean", "micro"].map(averageRow));
  byId("class-count").textContent = omissions(shown.length, found.length, point.classesInUse.size);
  byId("class-more").hidden = shown.length === found.length;
}

export function connectClasses() {
  byId("filter").hidden = !hasManyClasses;
  bind(byId("filter"), "classes");
  on("class-more", "click", () => {
    listLengths.classes *= 4;
    saveSoon();
    drawClasses();
  });
  watch(["threshold", "classes", "sort", "printing"], drawClasses);
}

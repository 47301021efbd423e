// The confusion matrix, its largest errors, the search for a class, and the boxes behind the chosen cell.

import { cellTitle, chosenCell, isWithin, largestErrors, lineName, linesOf, matrixAxis, phone, REST } from "./axis.js";
import { BACKGROUND, className, data } from "./data.js";
import { button, byId, counted, fill, html, on, whole } from "./dom.js";
import { Gallery } from "./gallery.js";
import { findClasses, shortNames } from "./names.js";
import { current } from "./slider.js";
import { bind, goToSection, state, update, watch } from "./state.js";

const MAX_NAME_LENGTH = { phone: 12, screen: 18 };
const LARGEST_ERRORS_SHOWN = 6;
const MATCHING_CLASSES_SHOWN = 12;
const CARDS_AT_FIRST = 12;
// Past these sizes the headings turn upright, the matrix takes most of the width, and its cells shrink on paper.
const CROWDED = { lines: 7, letters: 66 };
const UNEVEN_LINES = 11;
const DENSE_LINES = 21;

const choose = (row, column, changes = {}) => update({ ...changes, cell: `${row}_${column}` });

/** On a narrow screen the pictures are below the matrix, out of sight. */
function bringCellIntoView() {
  if (byId("cell").offsetTop > byId("confusion-matrix").offsetTop) goToSection("cell");
}

/** The class that the search box names, or else all that it could mean. Null if the box is empty. */
function searchedClasses() {
  const exact = data.classes.indexOf(state.find);
  if (exact >= 0) return [exact];
  return state.find?.trim() ? findClasses(state.find) : null;
}

function drawMatrix() {
  const axis = matrixAxis();
  const [chosen, indexOfClass] = [chosenCell(axis), linesOf(axis).map((line) => axis.indexOf(line))];
  const counts = axis.map(() => axis.map(() => 0));
  for (const { row, column, count } of current().cells) counts[indexOfClass[row]][indexOfClass[column]] += count;
  const totals = axis.map((_, across) => counts.reduce((sum, row) => sum + row[across], 0));
  const searched = searchedClasses();
  const foundClass = (...lines) => (searched?.length === 1 && lines.includes(searched[0]) ? "found" : "");

  function cell(row, down, column, across) {
    if (row === BACKGROUND && column === BACKGROUND) return html("td");
    const [count, title] = [counts[down][across], cellTitle(row, column, axis)];
    const attributes = {
      class: count === 0 ? "empty" : row !== column ? "wrong" : row === REST ? "mixed" : "right",
      tabindex: -1,
      title,
      "aria-label": `${title}, ${whole(count)}`,
      "aria-pressed": isWithin(chosen, row, column),
      "data-key": `${row}/${column}`,
      // The square root keeps a few errors visible beside many correct boxes.
      "--share": count && Math.sqrt(count / totals[across]),
      click: (event) => {
        choose(row, column);
        if (event.isTrusted) bringCellIntoView();
      },
    };
    return html("td", { class: foundClass(row, column) }, button(attributes, whole(count)));
  }

  const fullNames = axis.map((line) => lineName(line, axis));
  const names = shortNames(fullNames, MAX_NAME_LENGTH[phone.matches ? "phone" : "screen"]);
  function heading(scope, line, index) {
    const beneath = line === BACKGROUND && html("small", {}, scope === "row" ? "(missed)" : "(false alarm)");
    const attributes = { scope, title: fullNames[index], class: line < BACKGROUND ? foundClass(line) : "special" };
    const name = line === REST && phone.matches ? "others" : names[index];
    return html("th", attributes, html("span", {}, name, beneath));
  }

  const headings = axis.map((line, across) => heading("col", line, across));
  const rows = axis.map((row, down) => {
    const cells = axis.map((column, across) => cell(row, down, column, across));
    return html("tr", {}, heading("row", row, down), cells);
  });
  const matrix = byId("matrix");
  const hasLongNames = names.some((name) => name.length * axis.length > CROWDED.letters);
  matrix.classList.toggle("crowded", axis.length > CROWDED.lines || hasLongNames);
  matrix.classList.toggle("dense", axis.length > DENSE_LINES);
  byId("matrix-and-boxes").classList.toggle("uneven", axis.length > UNEVEN_LINES);
  byId("matrix-hint").hidden = !axis.includes(REST);
  fill(matrix, [html("thead", {}, html("tr", {}, html("td"), headings)), html("tbody", {}, rows)]);
  // Tab stops at one cell, and the arrow keys reach the others.
  (matrix.querySelector('[aria-pressed="true"]') ?? matrix.querySelector("button"))?.setAttribute("tabindex", 0);
}

function moveInMatrix(event) {
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!move || !from) return;
  event.preventDefault();
  const row = byId("matrix").rows[from.parentElement.rowIndex + move[0]];
  const target = row?.cells[from.cellIndex + move[1]]?.querySelector("button");
  target?.focus();
  target?.click();
}

/** Choose a cell by its classes. If the matrix does not show them, it is centred on them. */
export function showCell(row, column) {
  const axis = matrixAxis();
  const fits = [row, column].every((line) => typeof line !== "number" || axis.includes(line));
  choose(row, column, fits ? {} : { centre: `${row}_${column}` });
}

const errorsOf = (label) =>
  largestErrors(current().cells).filter(({ row, column }) => row === label || column === label);

/** Highlight a class, list its errors and choose the largest. `find` is what the search box then holds. */
export function showClass(label, find = data.classes[label]) {
  const { row = label, column = label } = errorsOf(label)[0] ?? {};
  choose(row, column, { find, centre: label });
}

const chip = (key, click, ...words) => html("li", {}, button({ "data-key": key, click }, words));

function errorChip({ row, column, count }) {
  const click = () => {
    showCell(row, column);
    bringCellIntoView();
  };
  return chip(`${row}/${column}`, click, cellTitle(row, column), " ", html("b", {}, whole(count)));
}

function drawLargestErrors() {
  const chips = largestErrors(current().cells).slice(0, LARGEST_ERRORS_SHOWN).map(errorChip);
  fill(byId("largest"), chips.length ? chips : [html("li", { class: "hint" }, "None at this threshold.")]);
}

/** The heading and the chips that answer the search box. */
function searchAnswer(labels) {
  if (labels.length === 0) return [`No class is named like “${state.find}”.`, []];
  if (labels.length > 1) {
    const classChip = (label) => chip(label, () => showClass(label), className(label));
    return [`${whole(labels.length)} classes fit`, labels.slice(0, MATCHING_CLASSES_SHOWN).map(classChip)];
  }
  const [name, errors] = [className(labels[0]), errorsOf(labels[0])];
  if (!current().classesInUse.has(labels[0])) return [`${name} has no objects and no kept predictions.`, []];
  return [errors.length ? `Errors of ${name}` : `${name} has no errors at this threshold.`, errors.map(errorChip)];
}

function drawSearchAnswer() {
  const [labels, answer] = [searchedClasses(), byId("found-class")];
  answer.hidden = !labels;
  if (!labels) return;
  const [heading, chips] = searchAnswer(labels);
  answer.querySelector("h3").textContent = heading;
  fill(answer.querySelector("ul"), chips);
}

function drawCell(gallery) {
  const axis = matrixAxis();
  const [chosen, lines, { outcomes, cells, words }] = [chosenCell(axis), linesOf(axis), current()];
  const isChosen = (predicted, truth) => isWithin(chosen, lines[predicted], lines[truth]);
  const total = cells.reduce((sum, cell) => sum + (isChosen(cell.row, cell.column) ? cell.count : 0), 0);
  const held = outcomes.entries.filter(
    (entry) => isChosen(entry.predicted, entry.truth) && entry.outcome !== "ignored",
  );
  const partly = held.length < total ? ` This page holds the ${whole(held.length)} with the highest scores.` : "";
  byId("cell-title").textContent = cellTitle(...chosen, axis);
  byId("cell-count").textContent = `${counted(total, "box", "boxes")} at ${words}.${partly}`;
  gallery.showEntries(held);
}

export function connectMatrix() {
  const gallery = new Gallery("cell", CARDS_AT_FIRST);
  bind(byId("find"), "find");
  on("find", "input", () => {
    const found = searchedClasses();
    if (found?.length === 1) showClass(found[0], state.find);
  });
  on("find", "keydown", ({ key }) => key === "Enter" && searchedClasses()?.length && showClass(searchedClasses()[0]));
  on("matrix", "keydown", moveInMatrix);
  phone.addEventListener("change", () => {
    drawMatrix();
    if (state.cell?.includes(REST) && !state.printing) drawCell(gallery);
  });
  watch(["threshold", "centre", "cell", "find", "printing"], drawMatrix);
  watch(["threshold"], drawLargestErrors);
  watch(["threshold", "find"], drawSearchAnswer);
  watch(["threshold", "centre", "cell"], () => drawCell(gallery));
}

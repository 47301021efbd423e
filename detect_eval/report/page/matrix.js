// The confusion matrix, its largest errors, and the boxes behind the chosen cell.

import { BACKGROUND, className, data, everyClass } from "./data.js";
import { button, byId, counted, fill, html, on, whole } from "./dom.js";
import { Gallery } from "./gallery.js";
import { findClasses, shortNames } from "./names.js";
import { current, own } from "./slider.js";
import { bind, state, update, watch } from "./state.js";

const MOST_CLASSES = { screen: 20, paper: 40 };
const CLASSES_BESIDE_THE_REST = 12;
const LONGEST_NAME = 18;
const MOST_CHIPS = 6;
const REST = "rest";

const largestErrors = (cells) => cells.filter((cell) => cell.row !== cell.column).sort((a, b) => b.count - a.count);
const labelsIn = (text) =>
  text.split("_").flatMap((part) => (/^\d+$/.test(part) && part < BACKGROUND ? [Number(part)] : []));

/** The rows, which are also the columns: classes, perhaps the `REST` of them, and the background. */
function matrixAxis() {
  if (BACKGROUND <= MOST_CLASSES[state.printing ? "paper" : "screen"]) return [...everyClass, BACKGROUND];
  // The classes in the centre, those that they are confused with, and then the most confused.
  const [worst = {}] = largestErrors(own.cells);
  const centre = labelsIn(state.centre ?? `${worst.row}_${worst.column}`);
  const rank = ({ row, column }) =>
    row === BACKGROUND || column === BACKGROUND ? 2 : centre.includes(row) || centre.includes(column) ? 0 : 1;
  const ranked = largestErrors(own.cells).sort((a, b) => rank(a) - rank(b));
  const wanted = new Set([...centre, ...ranked.flatMap((cell) => [cell.column, cell.row]), ...everyClass]);
  wanted.delete(BACKGROUND);
  return [...[...wanted].slice(0, CLASSES_BESIDE_THE_REST).sort((a, b) => a - b), REST, BACKGROUND];
}

/** The row and column that the reader chose, or else those of the largest error on the axis. */
function chosenCell(axis) {
  const named = (state.cell ?? "").split("_").map((part) => axis.find((line) => String(line) === part));
  if (named.length === 2 && !named.includes(undefined)) return named;
  const cells = [...largestErrors(own.cells), ...own.cells];
  const cell = cells.find(({ row, column }) => axis.includes(row) && axis.includes(column));
  return [cell?.row ?? 0, cell?.column ?? 0];
}

const lineName = (line) =>
  line === REST ? `${whole(BACKGROUND - CLASSES_BESIDE_THE_REST)} other classes` : className(line);

function cellTitle(row, column) {
  if (row === BACKGROUND) return `${lineName(column)}: missed`;
  if (column === BACKGROUND) return `${lineName(row)}: false alarms`;
  if (row !== column) return `${lineName(column)} called ${lineName(row)}`;
  return `${lineName(row)}: correct${row === REST ? ", or confused among themselves" : ""}`;
}

/** Per class and for the background, the line that holds it. */
const linesOf = (axis) => [...everyClass, BACKGROUND].map((label) => (axis.includes(label) ? label : REST));

function choose(row, column, changes = {}) {
  update({ ...changes, cell: `${row}_${column}` });
  byId("cell-scroll").scrollTop = 0;
}

/** On a narrow screen the pictures are below the matrix, out of sight. */
function bringCellIntoView() {
  if (byId("cell").offsetTop > byId("matrix").closest("section").offsetTop) byId("cell").scrollIntoView();
}

function drawMatrix() {
  const axis = matrixAxis();
  const [chosen, places] = [chosenCell(axis), linesOf(axis).map((line) => axis.indexOf(line))];
  const counts = axis.map(() => axis.map(() => 0));
  for (const { row, column, count } of current().cells) counts[places[row]][places[column]] += count;
  const totals = axis.map((_, across) => counts.reduce((sum, row) => sum + row[across], 0));

  function cell(row, down, column, across) {
    if (row === BACKGROUND && column === BACKGROUND) return html("td");
    const [count, isChosen] = [counts[down][across], row === chosen[0] && column === chosen[1]];
    const attributes = {
      class: count === 0 ? "empty" : row !== column ? "wrong" : row === REST ? "mixed" : "right",
      tabindex: isChosen ? 0 : -1,
      title: cellTitle(row, column),
      "aria-label": `${cellTitle(row, column)}, ${whole(count)}`,
      "aria-pressed": isChosen,
      "data-key": `${row}/${column}`,
      // The square root keeps a few errors visible beside many correct boxes.
      "--share": count && Math.sqrt(count / totals[across]),
      click: (event) => {
        choose(row, column);
        if (event.isTrusted) bringCellIntoView();
      },
    };
    return html("td", {}, button(attributes, whole(count)));
  }

  const names = shortNames(axis.map(lineName), LONGEST_NAME);
  function heading(scope, line, place) {
    const beneath = line === BACKGROUND && html("small", {}, scope === "row" ? "(missed)" : "(false alarm)");
    const attributes = { scope, title: lineName(line), class: line < BACKGROUND ? "" : "special" };
    return html("th", attributes, html("span", {}, names[place], beneath));
  }

  const headings = axis.map((line, across) => heading("col", line, across));
  const rows = axis.map((row, down) => {
    const cells = axis.map((column, across) => cell(row, down, column, across));
    return html("tr", {}, heading("row", row, down), cells);
  });
  byId("matrix").classList.toggle("crowded", axis.length > 7 || names.some((name) => name.length * axis.length > 66));
  byId("matrix").classList.toggle("dense", axis.length > 21);
  byId("matrix-and-boxes").classList.toggle("uneven", axis.length > 11);
  byId("matrix-hint").hidden = !axis.includes(REST);
  fill(byId("matrix"), [html("thead", {}, html("tr", {}, html("td"), headings)), html("tbody", {}, rows)]);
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

/** Choose a cell by its classes, which the matrix may first have to make room for. */
function reveal({ row, column }) {
  const axis = matrixAxis();
  const fits = axis.includes(row) && axis.includes(column);
  choose(row, column, fits ? {} : { centre: `${row}_${column}` });
}

const errorsOf = (label) =>
  largestErrors(current().cells).filter(({ row, column }) => row === label || column === label);

/** List a class's own errors, and choose the largest. `find` is what the search box then holds. */
export function showClass(label, find = data.classes[label]) {
  update({ find, centre: label });
  reveal(errorsOf(label)[0] ?? { row: label, column: label });
}

const chip = (key, click, ...words) => html("li", {}, button({ "data-key": key, click }, words));

/** The class that the search box names, or else all that it could mean. */
function searchedClasses() {
  const exact = data.classes.indexOf(state.find);
  if (exact >= 0) return [exact];
  return state.find?.trim() ? findClasses(state.find) : null;
}

function drawChips() {
  const found = searchedClasses();
  const say = (heading, chips, otherwise) => {
    byId("largest-title").textContent = heading;
    fill(byId("largest"), chips.length ? chips : [html("li", { class: "hint" }, otherwise)]);
  };
  if (found && found.length !== 1) {
    const chips = found.slice(0, 2 * MOST_CHIPS).map((label) => chip(label, () => showClass(label), className(label)));
    return say(
      found.length ? `${whole(found.length)} classes fit` : "",
      chips,
      `No class is named like “${state.find}”.`,
    );
  }
  const cells = found ? errorsOf(found[0]) : largestErrors(current().cells).slice(0, MOST_CHIPS);
  const chips = cells.map((cell) => {
    const click = () => [reveal(cell), bringCellIntoView()];
    const { row, column, count } = cell;
    return chip(`${row}/${column}`, click, cellTitle(row, column), " ", html("b", {}, whole(count)));
  });
  say(found ? `Errors of ${className(found[0])}` : "Largest errors", chips, "None at this threshold.");
}

function drawCell(gallery) {
  const axis = matrixAxis();
  const [[row, column], lines, { at, cells, words }] = [chosenCell(axis), linesOf(axis), current()];
  const inCell = (predicted, truth) => lines[predicted] === row && lines[truth] === column;
  const total = cells.reduce((sum, cell) => sum + (inCell(cell.row, cell.column) ? cell.count : 0), 0);
  const held = at.entries.filter((entry) => inCell(entry.predicted, entry.truth) && entry.outcome !== "ignored");
  const partly = held.length < total ? ` This page holds the ${whole(held.length)} with the highest scores.` : "";
  byId("cell-title").textContent = cellTitle(row, column);
  byId("cell-count").textContent = `${counted(total, "box", "boxes")} at ${words}.${partly}`;
  gallery.showEntries(held);
}

export function connectMatrix() {
  const gallery = new Gallery("cell", 24);
  bind(byId("find"), "find");
  on("find", "input", () => {
    const found = searchedClasses();
    if (found?.length === 1) showClass(found[0], state.find);
  });
  on("find", "keydown", ({ key }) => key === "Enter" && searchedClasses()?.length && showClass(searchedClasses()[0]));
  on("matrix", "keydown", moveInMatrix);
  watch(["threshold", "centre", "cell", "printing"], drawMatrix);
  watch(["threshold", "find"], drawChips);
  watch(["threshold", "centre", "cell"], () => drawCell(gallery));
}

// Which classes the confusion matrix shows, and which of its cells is chosen.

import { BACKGROUND, className, everyClass } from "./data.js";
import { whole } from "./dom.js";
import { current, own } from "./slider.js";
import { state } from "./state.js";

/** The row and column that sum the classes for which there is no room. */
export const REST = "rest";
/** In place of a cell's row or column: all of a class's errors in the other one. */
export const ANY = "any";

/** Up to `all` classes are shown whole. Of more, `some` are shown beside the `REST`. */
const ROOM = { phone: { all: 6, some: 5 }, screen: { all: 20, some: 12 }, paper: { all: 40, some: 12 } };
export const phone = matchMedia("screen and (max-width: 36rem)");

export const largestErrors = (cells) =>
  cells.filter((cell) => cell.row !== cell.column).sort((a, b) => b.count - a.count);

/** The class indices in a choice such as "3_7". */
const classesIn = (text = "") =>
  text.split("_").flatMap((part) => (/^\d+$/.test(part) && part < BACKGROUND ? [Number(part)] : []));

/** Every class: those in `centre`, those that they are confused with, and then the most confused. */
function classesAround(centre) {
  const rank = ({ row, column }) => {
    if (row === BACKGROUND || column === BACKGROUND) return 2;
    return centre.includes(row) || centre.includes(column) ? 0 : 1;
  };
  const cells = largestErrors(own.cells).sort((a, b) => rank(a) - rank(b));
  return [...new Set([...centre, ...cells.flatMap((cell) => [cell.column, cell.row]), ...everyClass])];
}

/** The rows, which are also the columns: class indices, perhaps the `REST`, and the background. */
export function matrixAxis() {
  const { classesInUse } = current();
  const room = ROOM[state.printing ? "paper" : phone.matches ? "phone" : "screen"];
  if (classesInUse.size <= room.all) return [...classesInUse, BACKGROUND];
  const isInUse = (label) => classesInUse.has(label);
  const [worst = {}] = largestErrors(own.cells);
  const ranked = classesAround(classesIn(state.centre ?? `${worst.row}_${worst.column}`)).filter(isInUse);
  // A linked cell must be on the axis, even if the link comes from a wider screen.
  const shown = new Set([...classesIn(state.cell).filter(isInUse), ...ranked]);
  return [...[...shown].slice(0, room.some).sort((a, b) => a - b), REST, BACKGROUND];
}

/** The row and column that the reader chose, or else those of the largest error on the axis. */
export function chosenCell(axis) {
  const lines = [...axis, ...everyClass, ANY];
  const named = (state.cell ?? "").split("_").map((part) => lines.find((line) => String(line) === part));
  if (named.length === 2 && !named.includes(undefined) && named.some((line) => line !== ANY)) return named;
  const cells = [...largestErrors(own.cells), ...own.cells];
  const cell = cells.find(({ row, column }) => axis.includes(row) && axis.includes(column));
  return [cell?.row ?? axis[0], cell?.column ?? axis[0]];
}

/** Whether a cell is the chosen one, or one of the errors that a choice with `ANY` stands for. */
export function isWithin([chosenRow, chosenColumn], row, column) {
  if (chosenColumn === ANY) return row === chosenRow && column !== row;
  if (chosenRow === ANY) return column === chosenColumn && row !== column;
  return row === chosenRow && column === chosenColumn;
}

/** For each class and for the background, the row or column that holds it. */
export const linesOf = (axis) => [...everyClass, BACKGROUND].map((label) => (axis.includes(label) ? label : REST));

export function lineName(line, axis) {
  if (line !== REST) return className(line);
  return `${whole(current().classesInUse.size - axis.indexOf(REST))} other classes`;
}

export function cellTitle(row, column, axis) {
  const name = (line) => lineName(line, axis);
  if (column === ANY) return `${name(row)}: false alarms and confusions (FP)`;
  if (row === ANY) return `${name(column)}: missed or confused (FN)`;
  if (row === BACKGROUND) return column === BACKGROUND ? "No boxes" : `${name(column)}: missed`;
  if (column === BACKGROUND) return `${name(row)}: false alarms`;
  if (row !== column) return `${name(column)} called ${name(row)}`;
  return `${name(row)}: correct${row === REST ? ", or confused among themselves" : ""}`;
}

// A reviewer's marks on images and boxes. The browser remembers them, and saves them as CSV.

import { scoreText, truthName } from "./captions.js";
import { data } from "./data.js";
import { button, byId, counted, html, on } from "./dom.js";
import { NONE } from "./outcomes.js";
import { boxOf } from "./shapes.js";

const STORAGE_KEY = `detect-eval marks ${data.id}`;
const MARK_COLUMNS = "image,model,outcome,predicted,truth,score,left,top,width,height,note";
// As in text/spreadsheet.py: where a spreadsheet would start a formula.
const FORMULA = /(^|[;\t\r\n])(?=['"\s]*[-=+@＝＋－＠])/g;

/** A browser may refuse storage. The marks then last as long as the page. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

/** By key, each mark's row of the file. */
const marks = withStorage((storage) => JSON.parse(storage.getItem(STORAGE_KEY))) ?? {};

const markKey = (image, entry) =>
  entry ? `${data.runs.indexOf(entry.at.run)}/${entry.prediction}/${entry.object}` : String(image);

function markRow(image, entry) {
  const name = data.images.names[image];
  if (!entry) return { image: name };
  const { at, prediction, object } = entry;
  const box = prediction === NONE ? boxOf(at.run.objects, object) : boxOf(at.run.predictions, prediction);
  const [left, top, width, height] = box;
  return {
    ...{ image: name, model: at.run.name, outcome: entry.outcome, left, top, width, height },
    ...(prediction !== NONE && { predicted: data.classes[entry.predicted], score: +scoreText(at.run, prediction) }),
    ...(object !== NONE && { truth: truthName(entry.truth) }),
  };
}

function showMarks() {
  const count = Object.keys(marks).length;
  byId("save-marks").hidden = count === 0;
  byId("save-marks").textContent = `Save ${counted(count, "mark")} as CSV`;
  for (const toggle of document.querySelectorAll("[data-mark]")) {
    toggle.setAttribute("aria-pressed", toggle.dataset.mark in marks);
  }
}

function setMark(key, row) {
  if (row) marks[key] = row;
  else delete marks[key];
  withStorage((storage) => storage.setItem(STORAGE_KEY, JSON.stringify(marks)));
  showMarks();
}

/** Marks an entry, or without one the image. */
export function markButton(image, entry) {
  const key = markKey(image, entry);
  const click = () => setMark(key, key in marks ? null : markRow(image, entry));
  return button({ class: "mark", "data-mark": key, "data-key": "mark", "aria-pressed": key in marks, click }, "Mark");
}

/** Writing a note sets the mark. */
export function noteBox(image, entry) {
  const key = markKey(image, entry);
  const input = ({ target }) => setMark(key, { ...markRow(image, entry), note: target.value });
  return html("input", {
    type: "text",
    placeholder: "Note",
    "aria-label": "Note",
    value: marks[key]?.note ?? "",
    input,
  });
}

function saveMarks() {
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(FORMULA, "$1'").replaceAll('"', '""')}"` : (value ?? "");
  const rows = Object.values(marks).map((row) => MARK_COLUMNS.split(",").map((name) => cell(row[name])));
  // The byte order mark is for Excel.
  const file = new Blob([`\ufeff${[MARK_COLUMNS, ...rows].join("\n")}\n`], { type: "text/csv" });
  html("a", { href: URL.createObjectURL(file), download: "marks.csv" }).click();
}

on("save-marks", "click", saveMarks);
showMarks();

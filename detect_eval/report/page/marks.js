// A reviewer's marks on images and boxes. The browser stores them, and they can be saved as CSV.

import { scoreText, truthName } from "./captions.js";
import { data } from "./data.js";
import { all, button, byId, counted, fill, html, on, whole } from "./dom.js";
import { boxKeys, imageKeys, roundedBox } from "./identity.js";
import { alphabetically } from "./names.js";
import { NONE } from "./outcomes.js";
import { visit } from "./state.js";

// Each mark is a storage item of its own, so that two tabs never overwrite each other's marks.
const STORAGE_PREFIX = `detect-eval mark ${data.dataSetId} `;
const BOX_COLUMNS = ["left", "top", "width", "height"];
const CSV_COLUMNS = [
  ...["image", "model", "outcome", "predicted", "truth", "score", ...BOX_COLUMNS, "note"],
  ...BOX_COLUMNS.map((name) => `truth_${name}`),
];
// Where a spreadsheet would start a formula, as in text/spreadsheet.py.
const FORMULA = /(^|[;\t\r\n])(?=['"\s]*[-=+@＝＋－＠])/g;

/** By key, each mark's row of the CSV file. A key is the JSON of an image's key and a box's key, or "" for no box. */
let marks = new Map();
/** The marks that the browser refused to store. They last as long as the page. */
const unstored = new Map();

function storedMarks() {
  try {
    return Object.keys(localStorage)
      .filter((name) => name.startsWith(STORAGE_PREFIX))
      .map((name) => [name.slice(STORAGE_PREFIX.length), JSON.parse(localStorage.getItem(name))]);
  } catch {
    return [];
  }
}

/** A null `row` removes the mark. */
function storeMark(key, row) {
  unstored.delete(key);
  try {
    if (row) localStorage.setItem(STORAGE_PREFIX + key, JSON.stringify(row));
    else localStorage.removeItem(STORAGE_PREFIX + key);
  } catch {
    if (row) unstored.set(key, row);
  }
}

function setMark(key, row) {
  storeMark(key, row);
  refreshMarks();
}

/** An entry may have been marked by its label or by its prediction, since they pair up differently at each threshold. */
const markKeys = (image, entry) =>
  (entry ? boxKeys(entry) : [""]).map((box) => JSON.stringify([imageKeys[image], box]));
const keyInUse = (keys) => keys.find((key) => marks.has(key)) ?? keys[0];

function markRow(image, entry) {
  const row = { image: data.images.names[image] };
  if (!entry) return row;
  const { run } = entry.outcomes;
  const { prediction } = entry;
  const { object } = entry.drawn;
  const addBox = (prefix, box) => BOX_COLUMNS.map((name, index) => (row[prefix + name] = box[index]));
  Object.assign(row, { model: run.name, outcome: entry.outcome });
  addBox("", prediction === NONE ? roundedBox(run.objects, object) : roundedBox(run.predictions, prediction));
  if (prediction !== NONE) {
    Object.assign(row, { predicted: data.classes[entry.predicted], score: Number(scoreText(run, prediction)) });
  }
  if (object !== NONE) {
    row.truth = truthName(run.objects.label[object]);
    addBox("truth_", roundedBox(run.objects, object));
  }
  return row;
}

/** Bring a mark's button or note box up to date. */
function showMark(control) {
  const mark = marks.get(keyInUse(JSON.parse(control.dataset.marks)));
  if (control.matches("input")) {
    if (control.value !== (mark?.note ?? "")) control.value = mark?.note ?? "";
  } else {
    control.setAttribute("aria-pressed", Boolean(mark));
    control.textContent = mark?.note ? "Noted" : mark ? "Marked" : "Mark";
    control.title = mark?.note ? `${mark.note}\nTo unmark it, clear the note first.` : "";
  }
  return control;
}

/** A button that marks and unmarks an entry, or else the image. It never deletes a note: it calls `showNote` instead. */
export function markButton(image, entry, showNote) {
  const keys = markKeys(image, entry);
  const click = () => {
    refreshMarks();
    const key = keyInUse(keys);
    if (marks.get(key)?.note) showNote?.();
    else setMark(key, marks.has(key) ? null : markRow(image, entry));
  };
  return showMark(button({ class: "mark", "data-marks": JSON.stringify(keys), "data-key": "mark", click }));
}

/** A text box whose every change is saved. Writing a note sets the mark. */
export function noteBox(image, entry) {
  const keys = markKeys(image, entry);
  const input = ({ target }) => setMark(keyInUse(keys), { ...markRow(image, entry), note: target.value });
  const attributes = { type: "text", placeholder: "Note", "aria-label": "Note", "data-marks": JSON.stringify(keys) };
  return showMark(html("input", { ...attributes, input }));
}

function markListItem([key, row]) {
  const [image, box] = JSON.parse(key);
  const open = () => visit({ view: "marks", image, box });
  const subject = box ? `${box}, ${row.outcome}` : "the whole image";
  return html(
    "li",
    {},
    button({ class: "link", click: open }, row.image),
    button({ click: () => setMark(key, null) }, "Remove"),
    html("p", { class: "hint" }, subject),
    html("p", {}, row.note ?? ""),
  );
}

function drawMarkList() {
  byId("marks-title").textContent = counted(marks.size, "mark");
  byId("marks-storage").textContent = unstored.size
    ? "This browser does not store marks. Save them as CSV before you close the page."
    : "Marks are stored in this browser, not in the report.";
  fill(byId("mark-list"), [...marks].map(markListItem));
}

function refreshMarks() {
  marks = new Map([...storedMarks(), ...unstored].sort(([a], [b]) => alphabetically(a, b)));
  byId("open-marks").hidden = marks.size === 0;
  byId("open-marks").textContent = `Marks (${whole(marks.size)})${unstored.size ? ", not stored" : ""}`;
  for (const control of all("[data-marks]")) showMark(control);
  if (byId("marks").open) drawMarkList();
}

function saveMarks() {
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(FORMULA, "$1'").replaceAll('"', '""')}"` : (value ?? "");
  const rows = [...marks.values()].map((row) => CSV_COLUMNS.map((name) => cell(row[name])));
  // The byte order mark is for Excel.
  const file = new Blob([`\ufeff${[CSV_COLUMNS, ...rows].join("\n")}\n`], { type: "text/csv" });
  html("a", { href: URL.createObjectURL(file), download: "marks.csv" }).click();
}

function clearMarks() {
  if (!confirm(`Remove ${counted(marks.size, "mark")}? This cannot be undone.`)) return;
  for (const key of marks.keys()) storeMark(key, null);
  refreshMarks();
}

export function connectMarks() {
  on("open-marks", "click", () => {
    byId("marks").showModal();
    refreshMarks();
  });
  on("marks-close", "click", () => byId("marks").close());
  on("save-marks", "click", saveMarks);
  on("clear-marks", "click", clearMarks);
  // Another tab may have changed the marks.
  for (const type of ["storage", "focus"]) window.addEventListener(type, refreshMarks);
  refreshMarks();
}

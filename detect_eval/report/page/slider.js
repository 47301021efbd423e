// The threshold that the reader has chosen, and the numbers that Python computed for it.

import { BACKGROUND, data, everyClass } from "./data.js";
import { all, byId, on } from "./dom.js";
import { Outcomes } from "./outcomes.js";
import { state, update, watch } from "./state.js";

export const MEASURES = ["precision", "recall", "f1"];

/** A class's count, or its ratio in thousandths, at a position of the slider. */
const classValue = (name, position, label) => data.perClass[name][label * data.thresholds.length + position];

/** The matrix's non-zero cells. They come from Python's counts, since the page may not hold every false alarm. */
function cellsOf(outcomes, position) {
  const confusions = new Map();
  const [falseAlarms, misses] = ["fp", "fn"].map((name) =>
    everyClass.map((label) => classValue(name, position, label)),
  );
  for (const entry of outcomes.entries) {
    if (entry.object < 0 || entry.outcome !== "confused") continue;
    const [row, column] = [entry.predicted, entry.truth];
    const key = row * BACKGROUND + column;
    if (!confusions.has(key)) confusions.set(key, { row, column, count: 0 });
    confusions.get(key).count++;
    falseAlarms[row]--;
    misses[column]--;
  }
  const others = everyClass.flatMap((label) => [
    { row: label, column: label, count: classValue("tp", position, label) },
    { row: label, column: BACKGROUND, count: falseAlarms[label] },
    { row: BACKGROUND, column: label, count: misses[label] },
  ]);
  return [...others, ...confusions.values()].filter((cell) => cell.count > 0);
}

function operatingPoint(position) {
  const outcomes = new Outcomes(data.runs[0], position);
  const words = position === data.ownPosition ? data.ownPoint : `threshold ${data.thresholds[position].label}`;
  outcomes.title = `At ${words}`;
  const ofClass = (name, label) => classValue(name, position, label);
  /** The classes that have objects or kept predictions. */
  const classesInUse = new Set(everyClass.filter((label) => ["tp", "fp", "fn"].some((name) => ofClass(name, label))));
  const cells = cellsOf(outcomes, position);
  return { ...data.thresholds[position], position, words, outcomes, ofClass, classesInUse, cells };
}

/** The operating point that the run chose. */
export const own = operatingPoint(data.ownPosition);
let latest = own;

/** The operating point that the slider is at. */
export function current() {
  const position = data.thresholds.findIndex(({ label }) => label === state.threshold);
  if (position < 0) return own;
  if (position !== latest.position) latest = operatingPoint(position);
  return latest;
}

export function moveTo(position) {
  update({ threshold: position === own.position ? "" : data.thresholds[position].label });
}

/** The position of the single threshold that is nearest to a number. Without any, the run's own. */
export function nearestPosition(threshold) {
  const distances = data.thresholds.map(({ label }) => Math.abs(Number(label) - threshold));
  const position = distances.indexOf(Math.min(...distances.filter((distance) => !Number.isNaN(distance))));
  return position < 0 ? own.position : position;
}

/** The page has exact numbers only for the slider's positions, so it goes to the nearest and says so. */
function moveToTyped() {
  const text = byId("threshold").value.trim();
  const threshold = text ? Number(text.replace(",", ".")) : Number.NaN;
  let hint = "";
  if (Number.isFinite(threshold)) {
    moveTo(nearestPosition(threshold));
    const { label } = current();
    if (Number(label) !== threshold) {
      hint = `Showing ${label}, the nearest step. For exactly ${threshold}, run with --threshold ${threshold}.`;
    }
  } else if (!text || text === own.label) moveTo(own.position);
  else hint = `“${text}” is not a number.`;
  byId("threshold").value = current().label;
  byId("threshold-hint").textContent = hint;
}

function drawThreshold() {
  const point = current();
  const [scores, isMoved] = [point[data.average], point.position !== own.position];
  byId("slider").value = point.position;
  byId("slider").setAttribute("aria-valuetext", `${point.label}, ${data.average} F1 ${scores.f1}`);
  byId("threshold").value = point.label;
  byId("threshold-hint").textContent = "";
  byId("moved-threshold").textContent = point.label;
  byId("reset").setAttribute("aria-disabled", !isMoved);
  for (const measure of MEASURES) {
    for (const element of all(`[data-score="${measure}"]`)) element.textContent = scores[measure];
  }
  for (const element of all(".if-moved")) element.hidden = !isMoved;
  for (const element of all(".unless-moved")) element.hidden = isMoved;
}

export function connectSlider() {
  byId("slider").max = data.thresholds.length - 1;
  on("slider", "input", () => moveTo(byId("slider").valueAsNumber));
  on("threshold", "change", moveToTyped);
  on("reset", "click", () => moveTo(own.position));
  watch(["threshold"], drawThreshold);
  // The scores beside the slider take over when the tiles have scrolled away.
  const toggleReadout = (changes) =>
    byId("threshold-controls").classList.toggle("with-readout", !changes.at(-1).isIntersecting);
  new IntersectionObserver(toggleReadout).observe(document.querySelector(".tiles b"));
}

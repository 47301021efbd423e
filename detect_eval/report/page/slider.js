// The threshold that the reader has chosen, and the numbers that Python computed for it.

import { BACKGROUND, data, everyClass } from "./data.js";
import { byId, on } from "./dom.js";
import { Outcomes } from "./outcomes.js";
import { state, update, watch } from "./state.js";

export const MEASURES = ["precision", "recall", "f1"];

/** A class's count, or its ratio in thousandths, at a position of the slider. */
const classValue = (name, position, label) => data.perClass[name][label * data.thresholds.length + position];

/** The matrix's cells that are not zero. */
function cellsOf(at, position) {
  const confusions = new Map();
  const [alarms, misses] = ["fp", "fn"].map((name) => everyClass.map((label) => classValue(name, position, label)));
  for (const entry of at.entries) {
    if (entry.object < 0 || entry.outcome !== "confused") continue;
    const [row, column] = [entry.predicted, entry.truth];
    const key = row * BACKGROUND + column;
    (confusions.get(key) ?? confusions.set(key, { row, column, count: 0 }).get(key)).count++;
    alarms[row]--;
    misses[column]--;
  }
  const own = everyClass.flatMap((label) => [
    { row: label, column: label, count: classValue("tp", position, label) },
    { row: label, column: BACKGROUND, count: alarms[label] },
    { row: BACKGROUND, column: label, count: misses[label] },
  ]);
  return [...own, ...confusions.values()].filter((cell) => cell.count > 0);
}

function operatingPoint(position) {
  const at = new Outcomes(data.runs[0], position);
  const words = position === data.ownPosition ? data.ownPoint : `threshold ${data.thresholds[position].label}`;
  at.title = `At ${words}`;
  const ofClass = (name, label) => classValue(name, position, label);
  return { ...data.thresholds[position], position, words, at, ofClass, cells: cellsOf(at, position) };
}

/** The run's own operating point. */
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

export function connectSlider() {
  const slider = byId("slider");
  slider.max = data.thresholds.length - 1;
  on("slider", "input", () => moveTo(slider.valueAsNumber));
  on("reset", "click", () => moveTo(own.position));
  watch(["threshold"], () => {
    const { position, label, mean } = current();
    slider.value = position;
    slider.setAttribute("aria-valuetext", `${label}, mean F1 ${mean.f1}`);
    byId("threshold").textContent = label;
    byId("reset").setAttribute("aria-disabled", position === own.position);
    for (const measure of MEASURES) byId(`mean-${measure}`).textContent = mean[measure];
  });
}

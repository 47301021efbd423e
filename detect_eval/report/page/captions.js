// What there is to say of an entry.

import { data } from "./data.js";
import { NONE, rowsOf } from "./outcomes.js";
import { boxOf } from "./shapes.js";

const SPELT_OUT = { both: "wrong class and poor localisation" };

export const scoreText = (run, prediction) => run.predictions.score[prediction].toFixed(run.scoreDigits);
/** Centres are as similar as 1 less their distance over twice the radius. */
const overlapText = (overlap) =>
  data.radius
    ? `distance\u00a0${+(2 * data.radius * (1 - overlap)).toPrecision(2)}\u00a0px`
    : `${data.overlapName}\u00a0${overlap.toFixed(2)}`;
/** A region that forgives every class has none of its own. */
export const truthName = (label) => data.classes[label] ?? "region";

/** What a prediction that overlaps no object enough still lies inside, or around. */
function surroundings(entry) {
  const { predictions, objects } = entry.at.run;
  const own = boxOf(predictions, entry.prediction);
  const area = (box) => box[2] * box[3];
  const labels = [...rowsOf(objects, entry.own("image"))].map((row) => {
    const box = boxOf(objects, row);
    const [across, down] = [0, 1].map(
      (axis) => Math.min(own[axis] + own[axis + 2], box[axis] + box[axis + 2]) - Math.max(own[axis], box[axis]),
    );
    const shared = across < 0 || down < 0 ? -1 : across * down;
    return { name: truthName(objects.label[row]), area: area(box), shared };
  });
  const outer = labels.filter(({ shared }) => shared >= area(own) / 2).sort((a, b) => a.area - b.area)[0];
  const inner = labels.find((label) => label.shared >= label.area / 2);
  if (outer) return `inside a label of ${outer.name}`;
  return inner ? `around a label of ${inner.name}` : "no label here";
}

function whyMissed({ at, object, error }) {
  if (at.finder[object] !== NONE) return `would be found at ${scoreText(at.run, at.finder[object])}`;
  const near = at.nearMiss[object];
  if (near === NONE) return "no threshold finds it";
  return `${data.errorTypes[error]}: ${overlapText(at.run.predictions.nearestIou[near])}`;
}

function whyFalse(entry) {
  const nearest = entry.own("nearest");
  if (nearest === NONE) return surroundings(entry);
  const [type, name] = [data.errorTypes[entry.error], truthName(entry.at.run.objects.label[nearest])];
  return `${SPELT_OUT[type] ?? type}: ${overlapText(entry.own("nearestIou"))} with ${name}`;
}

/** Its class, and for a prediction its score. */
export function claim(entry) {
  if (entry.prediction === NONE) return truthName(entry.truth);
  return `${data.classes[entry.predicted]} ${scoreText(entry.at.run, entry.prediction)}`;
}

/** Why it has its outcome. */
export function reason(entry) {
  const { at, outcome } = entry;
  if (outcome === "missed") return whyMissed(entry);
  if (outcome === "false alarm") return whyFalse(entry);
  if (outcome === "under the threshold") return "";
  if (entry.prediction === NONE || entry.object === NONE) return "counts nowhere";
  const overlap = overlapText(at.run.pairs.iou[at.pairOf[entry.prediction]]);
  return outcome === "correct" ? overlap : `on ${truthName(entry.truth)}, ${overlap}`;
}

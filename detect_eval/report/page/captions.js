// The words that describe an entry.

import { data } from "./data.js";
import { NONE, rowsOf } from "./outcomes.js";
import { boxOf } from "./shapes.js";

const SPELT_OUT = { both: "wrong class and poor localisation" };

export const scoreText = (run, prediction) => run.predictions.score[prediction].toFixed(run.scoreDigits);
/** The similarity of two centres is 1 - distance / (2 * radius). */
const overlapText = (overlap) =>
  data.radius
    ? `distance\u00a0${+(2 * data.radius * (1 - overlap)).toPrecision(2)}\u00a0px`
    : `${data.overlapName}\u00a0${overlap.toFixed(2)}`;
/** An ignored region that applies to every class has no class of its own. */
export const truthName = (label) => data.classes[label] ?? "region";

/** Describe a prediction on the background by a label that it lies inside or around, if there is one. */
function surroundings(entry) {
  const { predictions, objects } = entry.outcomes.run;
  const own = boxOf(predictions, entry.prediction);
  const area = (box) => box[2] * box[3];
  const labels = rowsOf(objects, entry.value("image")).map((row) => {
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

/** It speaks of the prediction that is drawn with the miss. */
function whyMissed({ outcomes, object, error, drawn: { prediction } }) {
  if (prediction === NONE) return "no threshold finds it";
  if (prediction === outcomes.matchAtAnyScore[object])
    return `would be found at ${scoreText(outcomes.run, prediction)}`;
  return `${data.errorTypes[error]}: ${overlapText(outcomes.run.predictions.nearestIou[prediction])}`;
}

function whyFalse(entry) {
  const nearest = entry.value("nearest");
  if (nearest === NONE) return surroundings(entry);
  const [type, name] = [data.errorTypes[entry.error], truthName(entry.outcomes.run.objects.label[nearest])];
  return `${SPELT_OUT[type] ?? type}: ${overlapText(entry.value("nearestIou"))} with ${name}`;
}

/** An entry's class, and for a prediction its score. */
export function claim(entry) {
  if (entry.prediction === NONE) return truthName(entry.truth);
  return `${data.classes[entry.predicted]} ${scoreText(entry.outcomes.run, entry.prediction)}`;
}

/** Why an entry has its outcome. */
export function reason(entry) {
  const { outcomes, outcome } = entry;
  if (outcome === "missed") return whyMissed(entry);
  if (outcome === "false alarm") return whyFalse(entry);
  if (outcome === "under the threshold") return "";
  if (entry.prediction === NONE || entry.object === NONE) return "not counted";
  const overlap = overlapText(outcomes.run.pairs.iou[outcomes.pairOf[entry.prediction]]);
  return outcome === "correct" ? overlap : `on ${truthName(entry.truth)}, ${overlap}`;
}

// Names for images and boxes, used by links and marks. Unlike a position in a list, they mean the same at any
// threshold, on any machine and in a later run.

import { scoreText, truthName } from "./captions.js";
import { data } from "./data.js";
import { NONE, rowsOf } from "./outcomes.js";
import { boxOf } from "./shapes.js";

/** Things that are otherwise identical are told apart by " (2)", " (3)" and so on. */
const numberedCopy = (name, earlierCopies) => (earlierCopies ? `${name} (${earlierCopies + 1})` : name);

const timesSeen = new Map();
export const imageKeys = data.images.names.map((name) => {
  const earlierCopies = timesSeen.get(name) ?? 0;
  timesSeen.set(name, earlierCopies + 1);
  return numberedCopy(name, earlierCopies);
});

/** Left, top, width and height, without the noise of floating point. */
export const roundedBox = (boxes, row) => boxOf(boxes, row).map((number) => Number(number.toFixed(4)));

function boxKey(boxes, row, description) {
  const columns = [...boxes.box, boxes.label, boxes.score].filter(Boolean);
  const isEarlierCopy = (other) => other < row && columns.every((column) => column[other] === column[row]);
  const name = `${description} at ${roundedBox(boxes, row).join(" ")}`;
  return numberedCopy(name, rowsOf(boxes, boxes.image[row]).filter(isEarlierCopy).length);
}

/** The keys of an entry's label and prediction, such as "label cat at 10 20 30 40". The first names the entry. */
export function boxKeys(entry) {
  const { prediction, object } = entry;
  const { run } = entry.outcomes;
  const keys = [];
  // Many predictions can lie on one ignored region, so its label does not identify them.
  if (object !== NONE && (prediction === NONE || entry.outcome !== "ignored")) {
    keys.push(boxKey(run.objects, object, `label ${truthName(entry.truth)}`));
  }
  if (prediction !== NONE) {
    const description = `prediction ${data.classes[entry.predicted]} ${scoreText(run, prediction)}`;
    keys.push(boxKey(run.predictions, prediction, description));
  }
  return keys;
}

/** The choices that open the viewer on an image and, if given, on an entry. */
export const linkTo = (image, entry) => ({ image: imageKeys[image], box: entry ? boxKeys(entry)[0] : "" });

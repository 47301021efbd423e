// The outcome of every box at one threshold. Python did the matching; this only looks up its pairs.

import { BACKGROUND, data } from "./data.js";

export const NONE = -1;
const [WRONG_CLASS, LOCALISATION, , , , MISSED] = data.errorTypes.keys();

/** One count in the matrix: a prediction with its object, or either alone. */
class Entry {
  constructor(outcomes, prediction, object) {
    this.outcomes = outcomes;
    this.prediction = prediction;
    this.object = object;
  }

  /** A value from the prediction's columns, or from the object's if there is no prediction. */
  value(column) {
    const { predictions, objects } = this.outcomes.run;
    return this.prediction === NONE ? objects[column][this.object] : predictions[column][this.prediction];
  }

  get predicted() {
    return this.outcomes.run.predictions.label[this.prediction] ?? BACKGROUND;
  }

  get truth() {
    return this.outcomes.run.objects.label[this.object] ?? BACKGROUND;
  }

  get outcome() {
    if (this.prediction !== NONE && !this.outcomes.isKept(this.prediction)) return "under the threshold";
    if (this.value("ignored")) return "ignored";
    if (this.prediction === NONE) return "missed";
    if (this.object === NONE) return "false alarm";
    return this.predicted === this.truth ? "correct" : "confused";
  }

  get isError() {
    const outcome = this.outcome;
    return outcome === "missed" || outcome === "false alarm" || outcome === "confused";
  }

  /** For an error, its index in `data.errorTypes`. */
  get error() {
    if (this.outcome === "confused") return WRONG_CLASS;
    const cause = this.prediction === NONE ? this.outcomes.nearMiss[this.object] : this.prediction;
    return this.outcomes.run.predictions.error[cause] ?? MISSED;
  }

  /** The prediction and the object to draw. A miss or a false alarm comes with the box that its caption names. */
  get drawn() {
    const { outcomes, prediction, object, outcome } = this;
    if (outcome === "false alarm") return { prediction, object: outcomes.run.predictions.nearest[prediction] };
    if (outcome !== "missed") return { prediction, object };
    const match = outcomes.matchAtAnyScore[object];
    return { prediction: match === NONE ? outcomes.nearMiss[object] : match, object };
  }
}

/** The entries of one run at one position of the slider. */
export class Outcomes {
  constructor(run, position) {
    const { predictions, objects, pairs } = run;
    const perObject = () => new Int32Array(objects.label.length).fill(NONE);
    this.run = run;
    /** Predictions are sorted by descending score, so a threshold keeps the first few. One number, or one per class. */
    this.numberKept = run.numberKept[position];
    /** For each prediction, its index in `run.pairs`. */
    this.pairOf = new Int32Array(predictions.label.length).fill(NONE);
    /** For each object, the kept prediction that is paired with it. */
    this.partner = perObject();
    /** For each object, the prediction that finds it when every prediction is kept. */
    this.matchAtAnyScore = perObject();
    /** For each object, the highest-scored kept prediction that a better class or box would match to it. */
    this.nearMiss = perObject();

    pairs.prediction.forEach((prediction, pair) => {
      const object = pairs.object[pair];
      // A group that counts as one object is found by one prediction, and any further ones are ignored.
      const isSurplus = predictions.ignored[prediction] && !objects.ignored[object];
      const isSameClass = predictions.label[prediction] === objects.label[object];
      if (isSameClass && !isSurplus) this.matchAtAnyScore[object] = prediction;
      if (position < pairs.first[pair] || position > pairs.last[pair] || !this.isKept(prediction)) return;
      this.pairOf[prediction] = pair;
      if (!isSurplus) this.partner[object] = prediction;
    });

    /** The kept predictions by descending score, and then the objects that have none. */
    this.entries = [];
    predictions.error.forEach((error, prediction) => {
      if (!this.isKept(prediction)) return;
      this.entries.push(this.ofPrediction(prediction));
      const object = predictions.nearest[prediction];
      if ((error === WRONG_CLASS || error === LOCALISATION) && this.nearMiss[object] === NONE) {
        this.nearMiss[object] = prediction;
      }
    });
    this.partner.forEach((prediction, object) => {
      if (prediction === NONE) this.entries.push(this.ofObject(object));
    });
  }

  isKept(prediction) {
    const { numberKept, run } = this;
    return prediction < (typeof numberKept === "number" ? numberKept : numberKept[run.predictions.label[prediction]]);
  }

  ofPrediction(prediction) {
    return new Entry(this, prediction, this.run.pairs.object[this.pairOf[prediction]] ?? NONE);
  }

  ofObject(object) {
    return new Entry(this, this.partner[object], object);
  }

  /** All entries of an image, including the predictions under the threshold. */
  inImage(image) {
    const unpaired = rowsOf(this.run.objects, image).filter((object) => this.partner[object] === NONE);
    return [
      ...rowsOf(this.run.predictions, image).map((prediction) => this.ofPrediction(prediction)),
      ...unpaired.map((object) => this.ofObject(object)),
    ];
  }
}

/** The indices of an image's rows in `boxes`, which is a run's predictions or its objects. */
export function rowsOf(boxes, image) {
  boxes.rowsByImage ??= Map.groupBy(boxes.image.keys(), (row) => boxes.image[row]);
  return boxes.rowsByImage.get(image) ?? [];
}

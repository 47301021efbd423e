// What became of every box at one threshold. Python matched them; this only looks its pairs up.

import { BACKGROUND, data } from "./data.js";

export const NONE = -1;
const [WRONG_CLASS, LOCALISATION, , , , MISSED] = data.errorTypes.keys();

/** One count in the matrix: a prediction with its object, or either alone. */
class Entry {
  constructor(at, prediction, object) {
    this.at = at;
    this.prediction = prediction;
    this.object = object;
  }

  /** From the prediction's columns, or the object's if it is alone. */
  own(name) {
    const { predictions, objects } = this.at.run;
    return this.prediction === NONE ? objects[name][this.object] : predictions[name][this.prediction];
  }

  get predicted() {
    return this.at.run.predictions.label[this.prediction] ?? BACKGROUND;
  }

  get truth() {
    return this.at.run.objects.label[this.object] ?? BACKGROUND;
  }

  get outcome() {
    if (this.prediction !== NONE && !this.at.isKept(this.prediction)) return "under the threshold";
    if (this.own("ignored")) return "ignored";
    if (this.prediction === NONE) return "missed";
    if (this.object === NONE) return "false alarm";
    return this.predicted === this.truth ? "correct" : "confused";
  }

  get isError() {
    const outcome = this.outcome;
    return outcome === "missed" || outcome === "false alarm" || outcome === "confused";
  }

  /** For an error, its place in `data.errorTypes`. */
  get error() {
    const blamed = this.prediction === NONE ? this.at.nearMiss[this.object] : this.prediction;
    return this.at.run.predictions.error[blamed] ?? MISSED;
  }

  /** Its prediction and its object; for either alone, the box that comes closest stands in for the other. */
  get drawn() {
    const { nearMiss, run } = this.at;
    return {
      prediction: this.prediction === NONE ? nearMiss[this.object] : this.prediction,
      object: this.object === NONE ? run.predictions.nearest[this.prediction] : this.object,
    };
  }
}

/** A run's predictions come by falling score, so a threshold keeps the first so many: its cut. */
export class Outcomes {
  constructor(run, position) {
    const { predictions, objects, pairs } = run;
    this.run = run;
    this.cut = run.cuts[position];
    this.pairOf = new Int32Array(predictions.label.length).fill(NONE);
    /** Per object: its partner, the prediction that finds it at a low enough threshold, and its best near miss. */
    [this.partner, this.finder, this.nearMiss] = [0, 1, 2].map(() => new Int32Array(objects.label.length).fill(NONE));

    pairs.prediction.forEach((prediction, pair) => {
      const object = pairs.object[pair];
      // A group that counts as one object is found by one prediction, and absorbs the others.
      const isSurplus = predictions.ignored[prediction] && !objects.ignored[object];
      if (predictions.label[prediction] === objects.label[object] && !isSurplus) this.finder[object] = prediction;
      if (position < pairs.first[pair] || position > pairs.last[pair] || !this.isKept(prediction)) return;
      this.pairOf[prediction] = pair;
      if (!isSurplus) this.partner[object] = prediction;
    });

    /** The kept predictions by falling score, and then the objects that have none. */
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
    return prediction < (typeof this.cut === "number" ? this.cut : this.cut[this.run.predictions.label[prediction]]);
  }

  ofPrediction(prediction) {
    return new Entry(this, prediction, this.run.pairs.object[this.pairOf[prediction]] ?? NONE);
  }

  ofObject(object) {
    return new Entry(this, this.partner[object], object);
  }

  /** All of an image's entries, with the predictions under the threshold last. */
  inImage(image) {
    const found = this.entries.filter((entry) => entry.own("image") === image);
    for (const prediction of rowsOf(this.run.predictions, image)) {
      if (!this.isKept(prediction)) found.push(this.ofPrediction(prediction));
    }
    return found;
  }
}

export function* rowsOf(side, image) {
  for (let row = side.image.indexOf(image); row >= 0; row = side.image.indexOf(image, row + 1)) yield row;
}

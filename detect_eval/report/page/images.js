// The images, worst first, and the likely label mistakes.

import { data } from "./data.js";
import { byId, counted, whole } from "./dom.js";
import { entryFilter, errorFilter, FILTERS, hasErrorFilter, imageFilter } from "./filters.js";
import { Gallery } from "./gallery.js";
import { current, own } from "./slider.js";
import { state, watch } from "./state.js";

const IMAGES_AT_FIRST = 8;
const MISTAKES_AT_FIRST = 16;

/** The most errors first, and among equals the fewest correct boxes. A name also finds images without errors. */
function rankedImages(outcomes) {
  const isWanted = errorFilter();
  const images = data.images.names.map((_, image) => ({ image, errors: [], correct: 0 }));
  for (const entry of outcomes.entries) {
    const tally = images[entry.value("image")];
    if (entry.outcome === "correct") tally.correct++;
    else if (entry.isError && isWanted(entry)) tally.errors.push(entry);
  }
  const [passes, byNameAlone] = [imageFilter(), state.name && !hasErrorFilter()];
  return images
    .filter(({ image, errors }) => (errors.length || byNameAlone) && passes(image))
    .sort((a, b) => b.errors.length - a.errors.length || a.correct - b.correct);
}

function imageLines({ errors, correct }) {
  const count = (outcome) => errors.filter((entry) => entry.outcome === outcome).length;
  const kinds = [
    `${whole(count("missed"))} missed`,
    counted(count("false alarm"), "false alarm"),
    `${whole(count("confused"))} confused`,
  ];
  const total = `${counted(errors.length, "error")}, ${whole(correct)} correct`;
  return [total, kinds.filter((text) => !text.startsWith("0")).join(", ")];
}

export function connectWorstImages() {
  const worst = new Gallery("worst", IMAGES_AT_FIRST);
  watch(["threshold", ...FILTERS], () => {
    const { outcomes, words } = current();
    const images = rankedImages(outcomes);
    const isFiltered = FILTERS.some((name) => name in state);
    const found = isFiltered
      ? counted(images.length, "image fits", "images fit")
      : counted(images.length, "image has errors", "images have errors");
    byId("worst-count").textContent =
      `${found} at ${words}. Only ${isFiltered ? "the errors that fit" : "errors"} are drawn here.`;
    worst.show(
      images,
      ({ image }) => image,
      (tally) => [{ outcomes, errors: tally.errors, lines: imageLines(tally) }],
    );
  });
}

export function connectLabelMistakes() {
  const mistakes = new Gallery("mistakes", MISTAKES_AT_FIRST);
  const suspicion = (entry) => [entry.outcome === "confused" ? "Wrong class?" : "Missing label?"];
  const entries = Array.from(data.labelMistakes, (prediction) => own.outcomes.ofPrediction(prediction));
  watch(FILTERS, () => {
    const fitting = entries.filter(entryFilter());
    const isNarrowed = fitting.length < entries.length;
    byId("mistakes-count").textContent = isNarrowed ? `The filters leave ${whole(fitting.length)}.` : "";
    mistakes.showEntries(fitting, suspicion);
  });
}

// A list of cards that grows on request. A card shows a box, or a whole image, and opens the viewer.

import { claim, reason } from "./captions.js";
import { data } from "./data.js";
import { button, byId, fill, html, on, whole } from "./dom.js";
import { markButton } from "./marks.js";
import { shortNames } from "./names.js";
import { NONE } from "./outcomes.js";
import { hasPicture, Scene } from "./scene.js";
import { boxOf, envelope, lacksOutline, shape } from "./shapes.js";
import { visit } from "./state.js";

// More would only fill the card with colour. The viewer draws them all.
const MOST_ON_A_CARD = 500;
const shortImageNames = shortNames(data.images.names, 36);

/** By name, for the viewer. */
export const galleries = new Map();

/** The sides, rows and CSS classes of an entry's prediction and object, or of those that stand in for them. */
export function partsOf(entry, { prediction, object } = entry) {
  const { run } = entry.at;
  return [
    [run.objects, object, "truth"],
    [run.predictions, prediction, "predicted"],
  ].filter(([, row]) => row !== NONE);
}

/** Around all that a card draws; null if it is of a whole image. */
export function itemBox({ sides }) {
  const parts = sides.flatMap(({ entry }) => (entry ? partsOf(entry, entry.drawn) : []));
  return parts.length ? envelope(parts.map(([side, row]) => boxOf(side, row))) : null;
}

/** The entry that a card is about: in a comparison the model's, if it has one. */
export const subjectOf = ({ sides }) => sides.findLast(({ entry }) => entry)?.entry;

function cardScene(item, { entry, errors }) {
  const [box, aspect] = [itemBox(item), errors ? 4 / 3 : 1];
  const frame = () => scene.show(box ? scene.viewAround(box, aspect) : scene.wholeView(aspect), aspect);
  const scene = new Scene(item.image, { lazy: true, onSize: frame });
  const parts = entry
    ? partsOf(entry, entry.drawn)
    : (errors ?? []).slice(0, MOST_ON_A_CARD).flatMap((error) => partsOf(error));
  fill(scene.shapes, [parts.map((part) => shape(...part))]);
  frame();
  return scene.element;
}

function entryLines(entry, image) {
  const parts = partsOf(entry, entry.drawn);
  const [side, row] = partsOf(entry).at(-1);
  const [left, top, width, height] = boxOf(side, row).map((number) => number.toFixed(data.inPixels ? 0 : 3));
  return [
    claim(entry) + (entry.outcome === "missed" ? ", missed" : ""),
    reason(entry),
    !hasPicture(image) && `${width} × ${height} at ${left}, ${top}`,
    parts.some((part) => lacksOutline(...part)) && "only its envelope is drawn",
  ];
}

function card(item, open) {
  const name = data.images.names[item.image];
  const captions = item.sides.map(({ entry, lines }) => {
    const said = (lines ?? entryLines(entry, item.image)).filter(Boolean).map((line) => html("p", {}, line));
    return html("div", { class: "caption" }, said);
  });
  const scenes = item.sides.map((side) => cardScene(item, side));
  const isPlain = !hasPicture(item.image);
  const file = html("p", { class: "file", title: name }, isPlain ? name : shortImageNames[item.image]);
  return html(
    "li",
    { class: isPlain ? "plain" : "" },
    button({ class: "open", "aria-label": `Open ${name}`, click: open }, scenes),
    markButton(item.image, subjectOf(item)),
    html("div", { class: "words" }, html("div", { class: "captions" }, captions), file),
  );
}

/**
 * Its items are `{image, sides}`, with a side for each model. A side has the model's outcomes (`at`), and an `entry`,
 * or the `errors` of a whole image, or neither; `lines` replace an entry's caption.
 */
export class Gallery {
  constructor(name, atFirst) {
    this.name = name;
    this.atFirst = atFirst;
    this.cards = byId(`${name}-cards`);
    on(`${name}-more`, "click", () => this.grow(3 * this.cards.children.length));
    galleries.set(name, this);
  }

  /** Items are made from `rows` only as they are needed. Rows with a picture lead. */
  show(rows, imageOf, sidesOf) {
    const having = (picture) => rows.filter((row) => hasPicture(imageOf(row)) === picture);
    this.rows = having(true).concat(having(false));
    this.item = (place) => ({ image: imageOf(this.rows[place]), sides: sidesOf(this.rows[place]) });
    this.cards.replaceChildren();
    this.grow(this.atFirst);
  }

  grow(count) {
    const shown = Math.min(count, this.rows.length);
    for (let place = this.cards.children.length; place < shown; place++) {
      this.cards.append(card(this.item(place), () => visit({ view: `${this.name}-${place + 1}` })));
    }
    const paging = byId(`${this.name}-paging`);
    paging.hidden = shown === this.rows.length;
    paging.firstChild.textContent = `${whole(shown)} of ${whole(this.rows.length)} are shown.`;
  }

  showEntries(entries) {
    this.show(
      entries,
      (entry) => entry.own("image"),
      (entry) => [{ at: entry.at, entry }],
    );
  }
}

// A list of cards that grows on request. A card shows a box or a whole image, and opens the viewer.

import { claim, reason } from "./captions.js";
import { data } from "./data.js";
import { button, byId, counted, fill, html, on, whole } from "./dom.js";
import { boxKeys, linkTo } from "./identity.js";
import { markButton } from "./marks.js";
import { shortNames } from "./names.js";
import { NONE } from "./outcomes.js";
import { hasAnyPicture, hasPicture, missingPhotos, Scene } from "./scene.js";
import { boxOf, envelope, geometryOf, lacksOutline, shape } from "./shapes.js";
import { listLengths, saveSoon, visit } from "./state.js";

// More would only fill the card with colour. The viewer draws them all.
const MAX_SHAPES_PER_CARD = 500;
// Drawing more cards than this at once, only to return to the last one, would freeze the page.
const MAX_CARDS_TO_REVEAL = 3000;
const GROWTH_FACTOR = 3;
/** The image names, shortened to fit on one line of a narrow card and of a wide one. */
const shortImageNames = { narrow: shortNames(data.images.names, 18), wide: shortNames(data.images.names, 36) };

/** By name, for the viewer. A gallery's name is the id of its section. */
export const galleries = new Map();

/** An entry's object and prediction, each as its table, its row and its CSS class. */
export function partsOf(entry, { prediction, object } = entry) {
  const { run } = entry.outcomes;
  return [
    { boxes: run.objects, row: object, kind: "truth" },
    { boxes: run.predictions, row: prediction, kind: "predicted" },
  ].filter(({ row }) => row !== NONE);
}

/** The box around all that is drawn for some entries. Null if there are none. */
export function boxAround(entries) {
  const parts = entries.flatMap((entry) => partsOf(entry, entry.drawn));
  return parts.length ? envelope(parts.map(({ boxes, row }) => boxOf(boxes, row))) : null;
}

/** The entries on a card. The last is what the card is about. There are none on the card of a whole image. */
export const entriesOf = ({ panels }) => panels.map(({ entry }) => entry).filter(Boolean);

function cardScene(item, { entry, errors }) {
  const [box, aspect] = [boxAround(entriesOf(item)), errors ? 4 / 3 : 1];
  const frame = () => scene.show(box ? scene.viewAround(box, aspect) : scene.wholeView(aspect), aspect);
  const scene = new Scene(item.image, { lazy: true, onSize: frame });
  const parts = entry
    ? partsOf(entry, entry.drawn)
    : (errors ?? []).slice(0, MAX_SHAPES_PER_CARD).flatMap((error) => partsOf(error));
  fill(scene.shapes, [parts.map(({ boxes, row, kind }) => shape(geometryOf(boxes, row), kind))]);
  frame();
  return scene.element;
}

function entryLines(entry, image) {
  const { boxes, row } = partsOf(entry).at(-1);
  const [left, top, width, height] = boxOf(boxes, row).map((number) => number.toFixed(data.inPixels ? 0 : 3));
  return [
    claim(entry) + (entry.outcome === "missed" ? ", missed" : ""),
    reason(entry),
    !hasPicture(image) && `${width} × ${height} at ${left}, ${top}`,
    partsOf(entry, entry.drawn).some((part) => lacksOutline(part.boxes, part.row)) && "only its bounding box is drawn",
  ];
}

function card(gallery, item) {
  const [name, subject] = [data.images.names[item.image], entriesOf(item).at(-1)];
  const open = () => visit({ view: gallery.name, ...linkTo(item.image, subject) });
  const captions = item.panels.map(({ entry, lines = [] }) => {
    const texts = [...lines, ...(entry ? entryLines(entry, item.image) : [])].filter(Boolean);
    return html("div", { class: "caption" }, [texts.map((text) => html("p", {}, text))]);
  });
  const scenes = item.panels.map((panel) => cardScene(item, panel));
  const isPlain = !hasPicture(item.image);
  const shortName = shortImageNames[gallery.cards.matches(".wide") ? "wide" : "narrow"][item.image];
  const file = html("p", { class: "file", title: name }, isPlain ? name : shortName);
  return html(
    "li",
    { class: isPlain ? "plain" : "" },
    button({ class: "open", "aria-label": `Open ${name}`, click: open }, scenes),
    markButton(item.image, subject, open),
    html("div", { class: "words" }, html("div", { class: "captions" }, captions), file),
  );
}

/**
 * Its items are `{image, panels}`, with a panel for each model. A panel has the model's `outcomes`, and perhaps an
 * `entry` or the `errors` of the whole image. Any `lines` start its caption.
 */
export class Gallery {
  rows = null;

  constructor(name, initialLength) {
    this.name = name;
    this.initialLength = initialLength;
    this.cards = byId(`${name}-cards`);
    on(`${name}-more`, "click", () => {
      const firstNew = this.cards.children.length;
      this.grow(GROWTH_FACTOR * firstNew);
      this.reveal(firstNew);
    });
    window.addEventListener("photomissing", () => this.countPhotos());
    galleries.set(name, this);
  }

  /** List `rows` in their order. Items are made from them only when needed. */
  show(rows, imageOf, panelsOf) {
    const lengthBeforeReload = this.rows ? 0 : (listLengths[this.name] ?? 0);
    Object.assign(this, { rows, imageOf, images: [...new Set(rows.map(imageOf))] });
    this.item = (index) => ({ image: imageOf(rows[index]), panels: panelsOf(rows[index]) });
    this.cards.replaceChildren();
    this.grow(Math.max(this.initialLength, lengthBeforeReload));
    this.countPhotos();
  }

  showEntries(entries, linesOf) {
    this.show(
      entries,
      (entry) => entry.value("image"),
      (entry) => [{ outcomes: entry.outcomes, entry, lines: linesOf?.(entry) }],
    );
  }

  grow(length) {
    for (let index = this.cards.children.length; index < Math.min(length, this.rows.length); index++) {
      this.cards.append(card(this, this.item(index)));
    }
    const [shown, paging] = [this.cards.children.length, byId(`${this.name}-paging`)];
    paging.hidden = shown === this.rows.length;
    paging.firstChild.textContent = `${whole(shown)} of ${whole(this.rows.length)} are shown.`;
    listLengths[this.name] = shown;
    saveSoon();
  }

  /** Scroll to a card, and give it the keyboard focus. */
  reveal(index) {
    if (index >= this.cards.children.length && index < MAX_CARDS_TO_REVEAL) {
      this.grow(index + this.initialLength);
    }
    const target = this.cards.children[index];
    target?.scrollIntoView({ block: "nearest" });
    target?.querySelector(".open").focus({ preventScroll: true });
  }

  /** The index of the card for a box's key, or else of the image's first card. -1 if the image has no card. */
  indexOf(image, box) {
    const ofImage = [...this.rows.keys()].filter((index) => this.imageOf(this.rows[index]) === image);
    const hasBox = (index) => entriesOf(this.item(index)).some((entry) => boxKeys(entry).includes(box));
    return ofImage.find(hasBox) ?? ofImage[0] ?? -1;
  }

  countPhotos() {
    const [available, line] = [this.images.filter(hasPicture).length, byId(`${this.name}-photos`)];
    // Photos load only when they come into view, so if one has failed, others may.
    const count = missingPhotos.size ? `at most ${whole(available)}` : whole(available);
    line.hidden = available === this.images.length || !hasAnyPicture;
    line.textContent = `Photos are at hand for ${count} of ${counted(this.images.length, "image")} in this list.`;
  }
}

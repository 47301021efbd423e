// The viewer: a whole image with all its boxes, each named and tied to its partner.

import { claim, reason, truthName } from "./captions.js";
import { data } from "./data.js";
import { button, byId, fill, html, on, svg, whole } from "./dom.js";
import { galleries, itemBox, partsOf, subjectOf } from "./gallery.js";
import { markButton, noteBox } from "./marks.js";
import { Scene } from "./scene.js";
import { boxOf, shape } from "./shapes.js";
import { state, update, watch } from "./state.js";
import { Zoom } from "./zoom.js";

const LISTED_ORDER = ["confused", "false alarm", "missed", "correct", "ignored", "under the threshold"];
// Explaining a false alarm goes through all the labels of its image.
const MOST_EXPLAINED = 1000;
const PAN_STEP = 80;
const viewer = byId("viewer");
const zoom = new Zoom(byId("stage"), uncoverTags);
/** The open item: its gallery and place, and a listing for each entry of the layers that are on. */
let opened = null;

const layerOf = (entry) => (entry.isError ? "errors" : entry.outcome.split(" ")[0]);
const isSame = (one, other) =>
  one.at === other?.at && one.prediction === other.prediction && one.object === other.object;

function tag(entry, [side, row, kind]) {
  const [left, top, , height] = boxOf(side, row);
  const isPartner = kind === "truth" && entry.prediction >= 0;
  const text = isPartner ? truthName(entry.truth) : `${claim(entry)} · ${entry.outcome}`;
  return html("span", { class: `tag ${kind}`, "--x": left, "--y": kind === "truth" ? top + height : top }, text);
}

/** Hide each name that would overlap a more important one. Zooming in, or pointing at its box, brings it out. */
function uncoverTags() {
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const layer of opened.tags) {
    const frame = layer.closest(".scene").getBoundingClientRect();
    const tags = [...layer.querySelectorAll(".selected .tag"), ...[...layer.querySelectorAll(".tag")].reverse()];
    const placed = [];
    for (const [name, box] of new Map(tags.map((name) => [name, name.getBoundingClientRect()]))) {
      const fits = meet(box, frame) && !placed.some((other) => meet(box, other));
      if (fits) placed.push(box);
      name.classList.toggle("covered", !fits);
    }
  }
}

/** A line from the middle of a prediction to the middle of its object. */
function tie(parts) {
  const middles = parts.map(([side, row]) => boxOf(side, row)).map(([x, y, w, h]) => `${x + w / 2} ${y + h / 2}`);
  return parts.length > 1 && svg("path", { class: "tie", d: `M${middles.join("L")}` });
}

/** An entry as shapes, as names on the image, and as a row of the list. All three light up together. */
function listing(entry, place) {
  const parts = partsOf(entry);
  const light = (isLit) => () => listed.nodes.map((node) => node.classList.toggle("lit", isLit));
  const attributes = { class: layerOf(entry), pointerenter: light(true), pointerleave: light(false) };
  const click = () => zoom.dragged < 5 && select(listed);
  const shapes = parts.map((part) => shape(...part));
  const tags = parts.map((part) => tag(entry, part));
  const nodes = [
    svg("g", { ...attributes, click }, shapes, tie(parts)),
    html("div", { ...attributes, click }, tags),
    button(
      { ...attributes, click: () => closeIn(listed) },
      html("b", {}, claim(entry)),
      html("span", { class: "outcome" }, entry.outcome),
      html("small", {}, place < MOST_EXPLAINED && reason(entry)),
    ),
  ];
  const listed = { entry, nodes };
  return listed;
}

/** Pick out an entry, or none: the mark and the note are then the image's. */
function select(listed) {
  opened.selected = listed?.entry;
  // In a comparison, what the card showed is picked out for both models.
  const isOnCard = ({ entry }) => opened.item.sides.some((side) => isSame(entry, side.entry));
  for (const other of opened.listings) {
    const isSelected = other === listed || Boolean(listed && isOnCard(listed) && isOnCard(other));
    for (const node of other.nodes) node.classList.toggle("selected", isSelected);
  }
  uncoverTags();
  listed?.nodes[2].scrollIntoView({ block: "nearest" });
  const { image } = opened.item;
  const subject = html("span", {}, listed ? claim(listed.entry) : "This image");
  fill(byId("marking"), [subject, markButton(image, listed?.entry), noteBox(image, listed?.entry)]);
}

function closeIn(listed) {
  select(listed);
  zoom.to(listed && itemBox({ sides: [listed] }));
}

function drawLayers() {
  const off = [...byId("layers").querySelectorAll("input:not(:checked)")].map((input) => input.name);
  viewer.dataset.off = off.join(" ");
  const bySide = opened.item.sides.map(({ at }, place) => {
    const entries = at.inImage(opened.item.image).filter((entry) => !off.includes(layerOf(entry)));
    entries.sort((a, b) => LISTED_ORDER.indexOf(a.outcome) - LISTED_ORDER.indexOf(b.outcome));
    const listings = entries.map(listing);
    const [shapes, tags, rows] = [0, 1, 2].map((part) => listings.map(({ nodes }) => nodes[part]));
    // Errors are listed first, and drawn on top.
    fill(zoom.scenes[place].shapes, shapes.reverse());
    fill(opened.tags[place], tags.reverse());
    const heading = html("h3", {}, at.title);
    return { listings, rows: [heading, rows.length ? rows : html("p", { class: "hint" }, "No boxes.")] };
  });
  opened.listings = bySide.flatMap(({ listings }) => listings);
  const lists = bySide.map(({ rows }) => rows);
  fill(byId("viewer-boxes"), lists);
  select(opened.listings.find(({ entry }) => isSame(entry, opened.selected)));
}

function openItem(gallery, place) {
  const item = gallery.item(place);
  const frame = () => zoom.to(itemBox(item));
  zoom.scenes = item.sides.map(() => new Scene(item.image, { lazy: false, onSize: frame }));
  const tags = zoom.scenes.map(({ sheet }) => sheet.appendChild(html("div", { class: "tags" })));
  if (item.sides.length > 1) {
    item.sides.map(({ at }, side) => zoom.scenes[side].element.append(html("b", { class: "model" }, at.run.name)));
  }
  opened = { gallery, place, item, tags, selected: subjectOf(item) };
  byId("stage").replaceChildren(...zoom.scenes.map(({ element }) => element));
  byId("viewer-name").textContent = data.images.names[item.image];
  byId("viewer-place").textContent = `${whole(place + 1)} of ${whole(gallery.rows.length)}`;
  byId("previous").setAttribute("aria-disabled", place === 0);
  byId("next").setAttribute("aria-disabled", place === gallery.rows.length - 1);
  if (!viewer.open) viewer.showModal();
  drawLayers();
  frame();
}

function step(by) {
  const { gallery, place } = opened;
  if (place + by in gallery.rows) update({ view: `${gallery.name}-${place + by + 1}` });
}

function stepInImage(by) {
  const { listings, selected } = opened;
  const place = listings.findIndex(({ entry }) => isSame(entry, selected));
  closeIn(listings[place < 0 && by < 0 ? listings.length - 1 : place + by]);
}

const KEYS = {
  ArrowLeft: (shift) => (shift ? zoom.pan(-PAN_STEP, 0) : step(-1)),
  ArrowRight: (shift) => (shift ? zoom.pan(PAN_STEP, 0) : step(1)),
  ArrowUp: (shift) => (shift ? zoom.pan(0, -PAN_STEP) : stepInImage(-1)),
  ArrowDown: (shift) => (shift ? zoom.pan(0, PAN_STEP) : stepInImage(1)),
  "+": () => zoom.by(1.5),
  "=": () => zoom.by(1.5),
  "-": () => zoom.by(1 / 1.5),
  0: () => closeIn(),
  m: () => byId("marking").querySelector("button").click(),
};

/** Call this after the galleries are watching, as it shows what they hold. */
export function connectViewer() {
  window.addEventListener("keydown", (event) => {
    const isTyping = event.target.type === "text" || event.ctrlKey || event.metaKey || event.altKey;
    if (!viewer.open || isTyping || !(event.key in KEYS)) return;
    event.preventDefault();
    KEYS[event.key](event.shiftKey);
  });
  for (const control of viewer.querySelectorAll("[data-press]")) {
    control.addEventListener("click", () => KEYS[control.dataset.press](false));
  }
  on("layers", "input", drawLayers);
  on("viewer-close", "click", () => update({ view: "" }));
  on("viewer", "close", () => viewer.open || update({ view: "" }));
  watch(["view"], () => {
    const [name, number] = (state.view ?? "").split("-");
    const gallery = galleries.get(name);
    if (gallery && number - 1 in gallery.rows) return openItem(gallery, number - 1);
    zoom.scenes = [];
    viewer.close();
  });
}

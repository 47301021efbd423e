// The viewer: a whole image with all its boxes. It shows the choices `view` (a gallery's name), `image` and `box`.

import { claim } from "./captions.js";
import { data } from "./data.js";
import { all, byId, counted, fill, html, on, whole } from "./dom.js";
import { FILTERS } from "./filters.js";
import { boxAround, entriesOf, galleries } from "./gallery.js";
import { boxKeys, imageKeys, linkTo } from "./identity.js";
import { counterpart, layerOf, listing } from "./listing.js";
import { markButton, noteBox } from "./marks.js";
import { Scene } from "./scene.js";
import { leave, record, state, update, watch } from "./state.js";
import { placeTags } from "./tags.js";
import { Zoom } from "./zoom.js";

const LISTED_ORDER = ["confused", "false alarm", "missed", "correct", "ignored", "under the threshold"];
// Explaining a false alarm goes through all the labels of its image.
const MAX_EXPLAINED = 1000;
const PAN_PIXELS = 80;
const ZOOM_STEP = 1.5;
// A pointer that moved further than this was dragging, not clicking.
const MAX_CLICK_PIXELS = 5;
const CLOSED = { view: "", image: "", box: "" };

const viewer = byId("viewer");
const zoom = new Zoom(byId("stage"), placeAllTags);
/**
 * What is open, or null: the `item`, its `gallery` and `index` if it has a card, the `selected` entry, and a panel for
 * each model, with its `scene`, `listings` and `tags`.
 */
let opened = null;

const isSame = (one, other) =>
  one.outcomes === other?.outcomes && one.prediction === other.prediction && one.object === other.object;
const allListings = () => opened.panels.flatMap(({ listings }) => listings);

function placeAllTags() {
  for (const { scene, tags } of opened.panels) placeTags(scene, tags);
}

/** An entry, with the other model's if a comparison's card showed the two together. */
function withCardPartner(entry) {
  if (!entry) return [];
  const onCard = entriesOf(opened.item);
  return onCard.some((other) => isSame(entry, other)) ? onCard : [entry];
}

/** Highlight an entry, or none: the mark and the note are then the image's. */
function select(entry) {
  const { image } = opened.item;
  const highlighted = withCardPartner(entry);
  opened.selected = entry;
  for (const node of all("#stage .counterpart")) node.remove();
  for (const panel of opened.panels) {
    const chosen = panel.listings.find((listed) => highlighted.some((other) => isSame(listed.entry, other)));
    for (const listed of panel.listings) {
      for (const node of listed.nodes) node.classList.toggle("selected", listed === chosen);
    }
    const extra = chosen && counterpart(chosen.entry);
    if (extra) {
      panel.scene.shapes.append(extra.shapes);
      panel.names.append(extra.names);
    }
    const first = [chosen, extra].flatMap((drawn) => drawn?.tags ?? []).map((tag) => ({ ...tag, isOptional: false }));
    panel.tags = [...first, ...panel.listings.flatMap((listed) => (listed === chosen ? [] : listed.tags))];
  }
  const subject = html("span", {}, entry ? claim(entry) : "This image");
  fill(byId("marking"), [subject, markButton(image, entry), noteBox(image, entry)]);
  const selected = allListings().find((listed) => isSame(listed.entry, entry));
  selected?.row.scrollIntoView({ block: "nearest" });
  placeAllTags();
  record(linkTo(image, entry));
}

const zoomToSelection = () => zoom.to(boxAround(withCardPartner(opened.selected)));

function selectAndZoom(entry) {
  select(entry);
  zoomToSelection();
}

function drawPanel(panel, hiddenLayers) {
  const { outcomes, scene, names } = panel;
  const isShown = (entry) => !hiddenLayers.includes(layerOf(entry)) || isSame(entry, opened.selected);
  const entries = outcomes.inImage(opened.item.image).filter(isShown);
  entries.sort((a, b) => LISTED_ORDER.indexOf(a.outcome) - LISTED_ORDER.indexOf(b.outcome));
  panel.listings = entries.map((entry, index) =>
    listing(entry, {
      isExplained: index < MAX_EXPLAINED,
      onImageClick: () => zoom.dragged < MAX_CLICK_PIXELS && select(entry),
      onRowClick: () => selectAndZoom(entry),
    }),
  );
  // Errors are listed first, and drawn on top.
  const backToFront = panel.listings.toReversed();
  fill(scene.shapes, [backToFront.map((listed) => listed.shapes)]);
  fill(names, [backToFront.map((listed) => listed.names)]);

  const omitted = hiddenLayers.includes("under") ? 0 : outcomes.run.omittedByImage[opened.item.image];
  const hint = (text) => html("p", { class: "hint" }, text);
  return [
    html("h3", {}, outcomes.title),
    omitted > 0 && hint(`This page leaves out ${counted(omitted, "prediction")} with the lowest scores here.`),
    entries.length ? panel.listings.map(({ row }) => row) : hint("No boxes."),
  ];
}

function drawLayers() {
  const hiddenLayers = all("#layers input:not(:checked)").map((input) => input.name);
  viewer.dataset.off = hiddenLayers.join(" ");
  fill(byId("viewer-boxes"), [...opened.panels.map((panel) => drawPanel(panel, hiddenLayers))]);
  select(opened.selected);
}

/** The entry that `state.box` names, looked for on the card and then in the whole image. */
function linkedEntry(item) {
  const isLinked = (entry) => boxKeys(entry).includes(state.box);
  const inImage = () => item.panels.flatMap(({ outcomes }) => outcomes.inImage(item.image));
  return state.box && (entriesOf(item).findLast(isLinked) ?? inImage().findLast(isLinked));
}

/** Open an image, at its card if the linked gallery has one. `shownOutcomes` has one `Outcomes` for each panel. */
function openImage(image, shownOutcomes) {
  const gallery = galleries.get(state.view);
  const index = gallery?.indexOf(image, state.box) ?? -1;
  const item = index < 0 ? { image, panels: shownOutcomes.map((outcomes) => ({ outcomes })) } : gallery.item(index);
  const panels = item.panels.map(({ outcomes }) => {
    const scene = new Scene(image, { lazy: false, onSize: () => opened && zoomToSelection() });
    const names = scene.element.appendChild(html("div", { class: "tags" }));
    if (item.panels.length > 1) scene.element.append(html("b", { class: "model" }, outcomes.run.name));
    return { outcomes, scene, names, listings: [], tags: [] };
  });
  opened = { item, gallery: index < 0 ? null : gallery, index, panels, selected: linkedEntry(item) || undefined };
  zoom.scenes = panels.map(({ scene }) => scene);
  byId("stage").replaceChildren(...zoom.scenes.map(({ element }) => element));

  const isBoxGone = state.box && !opened.selected;
  byId("viewer-name").textContent = data.images.names[image] + (isBoxGone ? ` (this run has no ${state.box})` : "");
  byId("viewer-position").textContent = index < 0 ? "" : `${whole(index + 1)} of ${whole(gallery.rows.length)}`;
  byId("previous").setAttribute("aria-disabled", !canStep(-1));
  byId("next").setAttribute("aria-disabled", !canStep(1));
  if (!viewer.open) viewer.showModal();
  drawLayers();
  zoomToSelection();
}

function closeViewer() {
  const { gallery, index } = opened ?? {};
  [opened, zoom.scenes] = [null, []];
  viewer.close();
  gallery?.reveal(index);
}

const canStep = (by) => Boolean(opened.gallery) && opened.index + by in opened.gallery.rows;

function stepToCard(by) {
  if (!canStep(by)) return;
  const item = opened.gallery.item(opened.index + by);
  // The reader may have selected the very box that the next card is about, which `update` would not redraw.
  record({ box: "" });
  update(linkTo(item.image, entriesOf(item).at(-1)));
}

function stepToBox(by) {
  const listings = allListings();
  const index = listings.findIndex(({ entry }) => isSame(entry, opened.selected));
  selectAndZoom(listings[index < 0 && by < 0 ? listings.length - 1 : index + by]?.entry);
}

const KEYS = {
  ArrowLeft: (shift) => (shift ? zoom.pan(-PAN_PIXELS, 0) : stepToCard(-1)),
  ArrowRight: (shift) => (shift ? zoom.pan(PAN_PIXELS, 0) : stepToCard(1)),
  ArrowUp: (shift) => (shift ? zoom.pan(0, -PAN_PIXELS) : stepToBox(-1)),
  ArrowDown: (shift) => (shift ? zoom.pan(0, PAN_PIXELS) : stepToBox(1)),
  "+": () => zoom.by(ZOOM_STEP),
  "=": () => zoom.by(ZOOM_STEP),
  "-": () => zoom.by(1 / ZOOM_STEP),
  0: () => selectAndZoom(undefined),
  m: () => byId("marking").querySelector("button").click(),
  n: () => byId("marking").querySelector("input").focus(),
  Escape: () => leave(CLOSED),
};

function pressInViewer(event) {
  if (!opened || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const leaveNote = () => byId("marking").querySelector("button").focus();
  const actions = event.target.matches("#marking input") ? { Escape: leaveNote, Enter: leaveNote } : KEYS;
  const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action) return;
  event.preventDefault();
  action(event.shiftKey);
}

/** `shownOutcomes` returns an `Outcomes` for each model on show. Call this after the galleries are watching. */
export function connectViewer(shownOutcomes) {
  window.addEventListener("keydown", pressInViewer);
  for (const control of all("#viewer [data-press]")) {
    control.addEventListener("click", () => KEYS[control.dataset.press](false));
  }
  on("layers", "input", drawLayers);
  on("viewer-close", "click", () => leave(CLOSED));
  // The browser can close a dialog by itself, as on a phone's back gesture.
  on("viewer", "close", () => opened && !viewer.open && leave(CLOSED));
  watch(["view", "image", "box", "threshold", "cell", "model", ...FILTERS], () => {
    const image = imageKeys.indexOf(state.image);
    byId("broken-link").hidden = !state.image || image >= 0;
    byId("broken-link").textContent = `The link names the image “${state.image}”, which is not in this report.`;
    if (image >= 0) openImage(image, shownOutcomes());
    else closeViewer();
  });
}

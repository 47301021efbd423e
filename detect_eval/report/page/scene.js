// A photo with shapes on it, of which any part can be in view.

import { data } from "./data.js";
import { byId, fill, html, svg, whole } from "./dom.js";
import { rowsOf } from "./outcomes.js";
import { boxOf } from "./shapes.js";

const { names, links, folders, ignoredOrientations, copies, widths, heights } = data.images;
// A card shows this multiple of its box's size, and at least this many pixels of the image.
const CONTEXT = 1.8;
const MIN_CONTEXT_PIXELS = 48;

/** An image's URL relative to the images folder. Empty if a browser cannot show it. */
const linkOf = (image) => links[image] ?? names[image];
const loads = (source) =>
  new Promise((resolve) => html("img", { src: source, load: () => resolve(true), error: () => resolve(false) }));

/** The URL of the images folder, or undefined if the page has been moved away from it. */
async function findFolder() {
  for (const folder of folders) {
    for (const image of data.images.probes) if (await loads(folder + linkOf(image))) return folder;
  }
}

/** Whether the copies are there. They may have been deleted, or the page may have been sent without them. */
async function findCopies() {
  for (const [{ source }] of Object.values(copies).slice(0, 3)) if (await loads(source)) return true;
  return false;
}

const [imagesFolder, hasCopies] = await Promise.all([findFolder(), findCopies()]);
const isLinked = (image) => imagesFolder !== undefined && linkOf(image) !== "";
const copyOf = (image) => (hasCopies && copies[image]) || [];
/** The images whose files have failed to load. Each is announced by a "photomissing" event. */
export const missingPhotos = new Set();
export const hasAnyPicture = imagesFolder !== undefined || hasCopies;
export const hasPicture = (image) => (isLinked(image) || copyOf(image).length > 0) && !missingPhotos.has(image);

const hadPictures = folders.length > 0 || Object.keys(copies).length > 0;
byId("away").hidden = hasAnyPicture ? folders.length === 0 || imagesFolder !== undefined : !hadPictures;
byId("away").textContent = hasCopies
  ? `The original images are not at hand. Small copies stand in for ${whole(Object.keys(copies).length)} of ${whole(names.length)}.`
  : "Neither the images nor any copies of them are at hand, so boxes are drawn without photos.";

/** Guess the size of an image that has none stated, to use until its photo has loaded. */
function guessedSize(image) {
  if (!data.inPixels) return [1000, 750];
  const tables = data.runs.flatMap((run) => [run.objects, run.predictions]);
  const boxes = tables.flatMap((table) => rowsOf(table, image).map((row) => boxOf(table, row)));
  return [0, 1].map((axis) => 1.05 * boxes.reduce((most, box) => Math.max(most, box[axis] + box[axis + 2]), 1));
}

export class Scene {
  /** `onSize` is called if the photo turns out to have another size than was guessed. */
  constructor(image, { lazy, onSize }) {
    this.shapes = svg("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });
    this.photos = html("div", { class: "photos" });
    this.sheet = html("div", { class: "sheet" }, this.photos, this.shapes);
    this.element = html("div", { class: "scene" }, this.sheet);
    this.resize(widths[image] ? [widths[image], heights[image]] : guessedSize(image));

    const attributes = { alt: "", draggable: false, loading: lazy ? "lazy" : "eager" };
    const useNothing = () => {
      this.photos.replaceChildren();
      this.element.classList.add("sketch");
      if (!hasPicture(image)) return;
      missingPhotos.add(image);
      window.dispatchEvent(new Event("photomissing"));
    };
    const patch = ({ source, region: [left, top, width, height] }, index) => {
      const position = { "--at": `${top}% auto auto ${left}%`, "--w": width, "--h": height };
      // The first patch is the whole image. The others are crops that it can do without.
      const error = index ? ({ target }) => target.remove() : useNothing;
      return html("img", { ...attributes, ...position, error, src: source });
    };
    const useCopy = () => (copyOf(image).length ? fill(this.photos, copyOf(image).map(patch)) : useNothing());
    const load = ({ target }) => {
      if (widths[image]) return;
      this.resize([target.naturalWidth, target.naturalHeight]);
      onSize();
    };
    if (isLinked(image)) {
      const src = imagesFolder + linkOf(image);
      const turn = image in ignoredOrientations && { "data-turned": ignoredOrientations[image] };
      this.photos.append(html("img", { ...attributes, ...turn, load, error: useCopy, src }));
    } else useCopy();
  }

  resize(size) {
    this.size = size;
    /** The image's width and height in the coordinates of its boxes. */
    this.extent = data.inPixels ? size : [1, 1];
    this.shapes.setAttribute("viewBox", `0 0 ${this.extent.join(" ")}`);
  }

  /** The frame's `size` in screen pixels, and a function from a box's coordinates to those pixels. */
  screen() {
    const [frame, sheet] = [this.element, this.sheet].map((element) => element.getBoundingClientRect());
    const toScreen = ([x, y]) => [
      sheet.left - frame.left + (x / this.extent[0]) * sheet.width,
      sheet.top - frame.top + (y / this.extent[1]) * sheet.height,
    ];
    return { size: [frame.width, frame.height], toScreen };
  }

  /** A view is its middle and its width, in pixels of the image. `aspect` is the frame's width over its height. */
  wholeView(aspect) {
    const [width, height] = this.size;
    return { x: width / 2, y: height / 2, width: Math.max(width, height * aspect) };
  }

  /** The view of a box with some of its surroundings. */
  viewAround(box, aspect, context = CONTEXT) {
    const [left, top, width, height] = box.map((number, index) =>
      data.inPixels ? number : number * this.size[index % 2],
    );
    const least = Math.max(width, height * aspect);
    const wanted = context * Math.max(least, MIN_CONTEXT_PIXELS / CONTEXT, 2 * data.radius);
    const side = Math.max(Math.min(wanted, this.wholeView(aspect).width), least);
    // Shift the view so that it stays inside the image, unless the box itself sticks out.
    const middle = (start, length, span, end) => {
      const [low, high] = [Math.min(start, 0), Math.max(start + length, end)];
      if (span >= high - low) return (low + high) / 2;
      return Math.min(Math.max(start + length / 2, low + span / 2), high - span / 2);
    };
    return {
      x: middle(left, width, side, this.size[0]),
      y: middle(top, height, side / aspect, this.size[1]),
      width: side,
    };
  }

  show(view, aspect) {
    const percent = (length, span) => `${(100 * length) / span}%`;
    const height = view.width / aspect;
    Object.assign(this.sheet.style, {
      left: percent(view.width / 2 - view.x, view.width),
      top: percent(height / 2 - view.y, height),
      width: percent(this.size[0], view.width),
      height: percent(this.size[1], height),
    });
  }
}

// A photo with shapes on it, of which any part can be in view.

import { data } from "./data.js";
import { byId, html, svg } from "./dom.js";
import { rowsOf } from "./outcomes.js";
import { boxOf } from "./shapes.js";

const { names, links: files, folders, ignoredOrientations: turned, copies: embedded, widths, heights } = data.images;
const LEAST_CONTEXT = 48;
const CONTEXT = 1.8;

/** An image's path under the images folder, ready for an address; empty if a browser cannot show it. */
const fileOf = (image) => files[image] ?? names[image];
const loads = (source) =>
  new Promise((resolve) => html("img", { src: source, load: () => resolve(true), error: () => resolve(false) }));

/** The way from here to the images, or undefined if the page has been sent elsewhere. */
async function findFolder() {
  for (const folder of folders) {
    for (const image of data.images.probes) if (await loads(folder + fileOf(image))) return folder;
  }
}

const imagesFolder = await findFolder();
byId("away").hidden = folders.length === 0 || imagesFolder !== undefined;
const isLinked = (image) => imagesFolder !== undefined && fileOf(image) !== "";
export const hasPicture = (image) => isLinked(image) || image in embedded;

/** Stands in for a size that nothing states, until the photo has loaded. */
function guessedSize(image) {
  if (!data.inPixels) return [1000, 750];
  const sides = data.runs.flatMap((run) => [run.objects, run.predictions]);
  const boxes = sides.flatMap((side) => [...rowsOf(side, image)].map((row) => boxOf(side, row)));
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
    const useEmbedded = () => {
      const patches = (embedded[image] ?? []).map(({ source, region: [left, top, width, height] }) =>
        html("img", { ...attributes, "--at": `${top}% auto auto ${left}%`, "--w": width, "--h": height, src: source }),
      );
      this.photos.replaceChildren(...patches);
      this.element.classList.toggle("sketch", !patches.length);
    };
    const load = ({ target }) => {
      if (widths[image]) return;
      this.resize([target.naturalWidth, target.naturalHeight]);
      onSize();
    };
    if (isLinked(image)) {
      const src = imagesFolder + fileOf(image);
      const turn = image in turned && { "data-turned": turned[image] };
      this.photos.append(html("img", { ...attributes, ...turn, load, error: useEmbedded, src }));
    } else useEmbedded();
  }

  resize(size) {
    this.size = size;
    const extent = data.inPixels ? size : [1, 1];
    this.shapes.setAttribute("viewBox", `0 0 ${extent.join(" ")}`);
    this.sheet.style.setProperty("--width", extent[0]);
    this.sheet.style.setProperty("--height", extent[1]);
  }

  /** A view is its middle and its width, in pixels of the image. `aspect` is the frame's width over its height. */
  wholeView(aspect) {
    const [width, height] = this.size;
    return { x: width / 2, y: height / 2, width: Math.max(width, height * aspect) };
  }

  /** Close to a box, with something of its surroundings. */
  viewAround(box, aspect, context = CONTEXT) {
    const [left, top, width, height] = box.map((number, at) => (data.inPixels ? number : number * this.size[at % 2]));
    const least = Math.max(width, height * aspect);
    const wanted = context * Math.max(least, LEAST_CONTEXT / CONTEXT, 2 * data.radius);
    const side = Math.max(Math.min(wanted, this.wholeView(aspect).width), least);
    // Moved to lie in the image, as far as the box does.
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

// A row's shape as an SVG path: its box, its rings, the edge of its mask, or its points.

import { data } from "./data.js";
import { svg } from "./dom.js";

/** Left, top, width and height. `boxes` is a run's predictions or its objects. */
export const boxOf = (boxes, row) => boxes.box.map((column) => column[row]);

export function envelope(boxes) {
  const span = (axis) => [
    Math.min(...boxes.map((box) => box[axis])),
    Math.max(...boxes.map((box) => box[axis] + box[axis + 2])),
  ];
  const [[left, right], [top, bottom]] = [span(0), span(1)];
  return [left, top, right - left, bottom - top];
}

/** A row's lists of numbers in a table of rings, masks or keypoints, each passed through `convert`. */
function listsOf(table, row, convert) {
  const lists = [];
  for (let index = table?.row.indexOf(row) ?? -1; index >= 0 && table.row[index] === row; index++) {
    lists.push(convert(table.numbers.subarray(table.edges[index], table.edges[index + 1]), index));
  }
  return lists;
}

/** Decode COCO's compressed RLE: five bits a letter, lowest first. From the fourth run on, it stores differences. */
function runsOf(letters) {
  const runs = [];
  let [number, scale] = [0, 1];
  for (const letter of letters) {
    const bits = letter - 48;
    number += (bits & 31) * scale;
    scale *= 32;
    if (bits & 32) continue;
    runs.push(number - (bits & 16 ? scale : 0) + (runs.length > 2 ? runs.at(-2) : 0));
    [number, scale] = [0, 1];
  }
  return runs;
}

/** For each column of a mask, the y at which each stretch starts and stops. Runs go down columns, background first. */
function maskColumns(runs, height) {
  const columns = [];
  let start = 0;
  runs.forEach((run, index) => {
    const stop = start + run;
    for (let x = Math.floor(start / height); index % 2 && run && x * height < stop; x++) {
      columns[x] ??= [];
      columns[x].push(Math.max(start - x * height, 0), Math.min(stop - x * height, height));
    }
    start = stop;
  });
  return columns;
}

/** Trace a mask's outline. An even number of edges meet at each pixel corner, so the edges join up into rings. */
function maskRings(columns) {
  const neighbours = new Map();
  const around = (corner) => neighbours.get(corner) ?? neighbours.set(corner, []).get(corner);
  const join = (one, other) => one !== other && around(one).push(other) && around(other).push(one);
  for (let x = 0; x <= columns.length; x++) {
    for (const y of columns[x] ?? []) join(`${x} ${y}`, `${x + 1} ${y}`);
    const changes = [...(columns[x - 1] ?? []), ...(columns[x] ?? [])].sort((a, b) => a - b);
    for (let at = 0; at < changes.length; at += 2) join(`${x} ${changes[at]}`, `${x} ${changes[at + 1]}`);
  }
  const rings = [];
  for (const [first, onward] of neighbours) {
    const ring = [];
    for (let corner = first; onward.length || corner !== first; ) {
      ring.push(corner.split(" ").map(Number));
      const next = around(corner).pop();
      around(next).splice(around(next).indexOf(corner), 1);
      corner = next;
    }
    if (ring.length) rings.push(ring);
  }
  return rings;
}

/** Split a flat list of numbers into points of `size` numbers each. */
const pointsOf = (numbers, size) =>
  Array.from({ length: numbers.length / size }, (_, index) => [...numbers.subarray(size * index, size * (index + 1))]);

function outlineRings(boxes, row) {
  const masks = listsOf(boxes.masks, row, (code, index) => maskColumns(runsOf(code), boxes.masks.height[index]));
  return [...listsOf(boxes.rings, row, (numbers) => pointsOf(numbers, 2)), ...masks.flatMap(maskRings)];
}

function boxRing([left, top, width, height]) {
  const [right, bottom] = [left + width, top + height];
  return [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
}

/** What is drawn for a row, as points `[x, y]`: closed `rings`, `limbs` of two points each, and single `dots`. */
export function geometryOf(boxes, row) {
  // A keypoint is x, y and whether it is labelled.
  const [keypoints = []] = listsOf(boxes.points, row, (numbers) => pointsOf(numbers, 3));
  const points = keypoints.map(([x, y, isLabelled]) => (isLabelled ? [x, y] : null));
  const limbs = data.skeleton.map((ends) => ends.map((end) => points[end])).filter((ends) => ends.every(Boolean));
  const [dots, rings] = [points.filter(Boolean), outlineRings(boxes, row)];
  const isCentre = points.length === 1 && dots.length === 1;
  if (!rings.length && !limbs.length && !isCentre) rings.push(boxRing(boxOf(boxes, row)));
  return { rings, limbs, dots };
}

/** A large run has no room for the outlines of its lowest-scored predictions. */
export const lacksOutline = (boxes, row) => row >= boxes.outlined;

/** `kind` is the CSS class: "truth" or "predicted". A dark halo keeps a line visible on any photo. */
export function shape({ rings, limbs, dots }, kind) {
  const through = (points) => `M${points.flat().join(" ")}`;
  const parts = {
    lines: [...rings.map((ring) => `${through(ring)}Z`), ...limbs.map(through)].join(""),
    dots: dots.map((dot) => `${through([dot])}h0`).join(""),
  };
  const paths = (layer) =>
    Object.entries(parts).map(([part, d]) => d !== "" && svg("path", { class: `${layer} ${part}`, d }));
  return svg("g", { class: kind }, paths("halo"), paths("ink"));
}

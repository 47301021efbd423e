// A row's shape as an SVG path: its box, its rings, the edge of its mask, or its points.

import { data } from "./data.js";
import { svg } from "./dom.js";

/** Left, top, width and height. */
export const boxOf = (side, row) => side.box.map((column) => column[row]);

export function envelope(boxes) {
  const span = (axis) => [
    Math.min(...boxes.map((box) => box[axis])),
    Math.max(...boxes.map((box) => box[axis] + box[axis + 2])),
  ];
  const [[left, right], [top, bottom]] = [span(0), span(1)];
  return [left, top, right - left, bottom - top];
}

/** The lists of numbers that a row has in a table of rings or of masks, where `row` rises. */
function listsOf(table, row, convert = (numbers) => numbers) {
  const lists = [];
  for (let at = table?.row.indexOf(row) ?? -1; at >= 0 && table.row[at] === row; at++) {
    lists.push(convert(table.numbers.subarray(table.edges[at], table.edges[at + 1]), at));
  }
  return lists;
}

/** COCO's code: five bits a letter, lowest first. From the fourth on, a run is its change from the run two before. */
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

/** Per column of a mask, the heights at which it starts and stops. Its runs go down the columns, background first. */
function maskColumns(runs, height) {
  const columns = [];
  let start = 0;
  runs.forEach((run, place) => {
    const stop = start + run;
    for (let x = Math.floor(start / height); place % 2 && run && x * height < stop; x++) {
      columns[x] ??= [];
      columns[x].push(Math.max(start - x * height, 0), Math.min(stop - x * height, height));
    }
    start = stop;
  });
  return columns;
}

/** Every corner of a mask's pixels has an even number of edges, so the edges join up into rings. */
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
      ring.push(corner);
      const next = around(corner).pop();
      around(next).splice(around(next).indexOf(corner), 1);
      corner = next;
    }
    if (ring.length) rings.push(ring);
  }
  return rings;
}

/** The rings, or failing those the envelope's. */
function outline(side, row) {
  const masks = listsOf(side.masks, row, (code, at) => maskColumns(runsOf(code), side.masks.height[at]));
  const rings = [...listsOf(side.rings, row), ...masks.flatMap(maskRings)];
  const [left, top, width, height] = boxOf(side, row);
  return rings.map((ring) => `M${ring.join(" ")}Z`).join("") || `M${left} ${top}h${width}v${height}h${-width}Z`;
}

/** Dots and the lines between them. A point is three numbers: x, y and whether it is labelled. */
function pose(numbers) {
  const point = (at) => (numbers[3 * at + 2] ? `${numbers[3 * at]} ${numbers[3 * at + 1]}` : null);
  const points = Array.from({ length: numbers.length / 3 }, (_, at) => point(at)).filter(Boolean);
  const limbs = data.skeleton.map((ends) => ends.map(point)).filter((ends) => ends.every(Boolean));
  return { dots: points.map((at) => `M${at}h0`).join(""), lines: limbs.map((ends) => `M${ends.join("L")}`).join("") };
}

/** A large run has no room for the outlines of its lowest-scored predictions. */
export const lacksOutline = (side, row) => row >= side.outlined;

/** `kind` is the CSS class: "truth" or "predicted". A dark halo keeps a line visible on any photo. */
export function shape(side, row, kind) {
  const [points] = listsOf(side.points, row);
  const posed = points && pose(points);
  // A centre needs no box, nor do points that lines join.
  const isBare = posed?.lines || (posed?.dots && points.length === 3 && !listsOf(side.rings, row).length);
  const parts = isBare ? posed : { ...posed, lines: outline(side, row) };
  const paths = (layer) => Object.entries(parts).map(([part, d]) => svg("path", { class: `${layer} ${part}`, d }));
  return svg("g", { class: kind }, paths("halo"), paths("ink"));
}

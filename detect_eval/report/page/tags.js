// The names on the viewer's image. Each touches its own shape, lies inside the view, and covers no other name.

const overlaps = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const clamp = (value, low, high) => Math.max(Math.min(value, high), low);

/** The two ends of the part of a segment that lies within `size`, or none (Liang-Barsky clipping). */
function visibleEnds(start, end, size) {
  let [enter, exit] = [0, 1];
  for (const axis of [0, 1]) {
    const change = end[axis] - start[axis];
    if (change === 0) {
      if (start[axis] < 0 || start[axis] > size[axis]) return [];
      continue;
    }
    const crossings = [-start[axis] / change, (size[axis] - start[axis]) / change];
    enter = Math.max(enter, Math.min(...crossings));
    exit = Math.min(exit, Math.max(...crossings));
  }
  const pointAt = (share) => start.map((from, axis) => from + share * (end[axis] - from));
  return enter > exit ? [] : [pointAt(enter), pointAt(exit)];
}

/** A shape's highest visible point, or its lowest, and of several the leftmost. Undefined if it is out of view. */
function anchorOf({ rings, limbs, dots }, isHighest, { toScreen, size }) {
  const edges = rings.flatMap((ring) => ring.map((corner, index) => [ring.at(index - 1), corner]));
  const segments = [...edges, ...limbs, ...dots.map((dot) => [dot, dot])];
  const height = ([, y]) => Math.round(isHighest ? -y : y);
  let best;
  for (const point of segments.flatMap(([start, end]) => visibleEnds(toScreen(start), toScreen(end), size))) {
    if (!best || (height(point) - height(best) || best[0] - point[0]) > 0) best = point;
  }
  return best;
}

/**
 * Position a scene's tags, given with the most important first. A tag is `{element, geometry, kind, isOptional}`.
 *
 * A prediction's name goes above its shape, and a label's below. A tag that is optional, or that would cover a more
 * important one, gets the class "covered", and shows only while its shape is pointed at.
 */
export function placeTags(scene, tags) {
  const screen = scene.screen();
  // Measure all before moving any, so that the browser lays the page out only once.
  const sizes = tags.map(({ element }) => element.getBoundingClientRect());
  const placed = [];
  tags.forEach(({ element, geometry, kind, isOptional }, index) => {
    const [{ width, height }, isAbove] = [sizes[index], kind === "predicted"];
    const anchor = anchorOf(geometry, isAbove, screen);
    element.classList.toggle("outside", !anchor);
    if (!anchor) return;
    const left = clamp(anchor[0], 0, screen.size[0] - width);
    const top = clamp(isAbove ? anchor[1] - height : anchor[1], 0, screen.size[1] - height);
    const box = { left, top, right: left + width, bottom: top + height };
    const isShown = !isOptional && !placed.some((other) => overlaps(box, other));
    if (isShown) placed.push(box);
    element.classList.toggle("covered", !isShown);
    element.style.translate = `${left}px ${top}px`;
  });
}

// The data, and the helpers that every part of the page uses. Users' text only ever becomes text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const BACKGROUND = data.classes.length;
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("curve").namespaceURI, tag), attributes, children);

/** The value at a stop of a series written as [stop, value, stop, value, ...]. It starts at 0. */
function valueAt(changes, stop) {
  let value = 0;
  for (let at = 0; at < changes.length && changes[at] <= stop; at += 2) value = changes[at + 1];
  return value;
}

const wholeNumbers = new Intl.NumberFormat("en-GB");
const whole = (number) => wholeNumbers.format(number);
const counted = (count, singular, plural = `${singular}s`) => `${whole(count)} ${count === 1 ? singular : plural}`;
const className = (label) => (label === BACKGROUND ? data.background : data.classes[label]);

/** The matrix's non-zero cells at a stop. */
function cellsAt(stop) {
  const { row, column, count } = data.cells;
  return count
    .map((changes, at) => ({ row: row[at], column: column[at], count: valueAt(changes, stop) }))
    .filter((cell) => cell.count > 0);
}

/** Replace an element's children, and keep the keyboard on the one with the same data-key. */
function redraw(parent, children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(...children);
  if (key !== undefined) parent.querySelector(`[data-key="${key}"]`)?.focus({ preventScroll: true });
}

// Helpers that make elements and format numbers. Users' text only ever becomes text nodes and attributes.

export const byId = (id) => document.getElementById(id);
export const all = (selector) => [...document.querySelectorAll(selector)];
export const on = (id, type, listener) => byId(id).addEventListener(type, listener);

/** Among the attributes, a function is an event listener, and a name that starts with "--" is a CSS variable. */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** Replace an element's children, however many. Lists are flattened, and null and false are left out. */
export function fill(parent, children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren();
  for (const child of children.flat(2)) if (child !== null && child !== false) parent.append(child);
  // The keyboard focus stays on the element with the same data-key.
  if (key !== undefined) parent.querySelector(`[data-key="${key}"]`)?.focus({ preventScroll: true });
  return parent;
}

const SVG = byId("namespace").namespaceURI;
export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(SVG, tag), attributes, children);
export const button = (attributes, ...children) => html("button", { type: "button", ...attributes }, ...children);

const wholeNumbers = new Intl.NumberFormat("en-GB");
export const whole = (number) => wholeNumbers.format(number);
export const counted = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;

// What the reader has chosen. It lives in the address, so that a reload or a link gives the same view.

/** Each choice is text, and absent while it has its default. */
export const state = {};
const watchers = [];
let pendingAddress;
const address = () => `#${new URLSearchParams(state)}`;

/** Call `draw` at the start, and whenever one of these choices has changed. */
export function watch(names, draw) {
  watchers.push({ names, draw, drawn: null });
}

export function update(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") delete state[name];
    else state[name] = String(value);
  }
  for (const watcher of watchers) {
    const now = JSON.stringify(watcher.names.map((name) => state[name]));
    if (now !== watcher.drawn) watcher.draw();
    watcher.drawn = now;
  }
  // Browsers limit how often the address may change, and a dragged slider would pass that.
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(() => history.replaceState(null, "", address()), 100);
}

/** As `update`, for a change that the browser's Back should undo. */
export function visit(changes) {
  history.replaceState(null, "", address());
  update(changes);
  history.pushState(null, "", address());
}

/** Keep a text box or a menu and a choice in step. */
export function bind(control, name) {
  control.addEventListener("input", () => update({ [name]: control.value }));
  watch([name], () => {
    if (control.value !== (state[name] ?? "")) control.value = state[name] ?? "";
  });
}

const without = (choices) => Object.fromEntries(Object.keys(choices).map((name) => [name, ""]));
const become = (choices) => update({ ...without(state), ...choices });

export function start() {
  const readAddress = () => become(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
  window.addEventListener("hashchange", readAddress);
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.querySelector(link.hash).scrollIntoView();
    });
  }

  // Paper has no slider, so all of it is at the threshold that the heading names.
  let onScreen = {};
  window.addEventListener("beforeprint", () => {
    onScreen = { ...state };
    update({ printing: "yes", threshold: "", view: "", classes: "" });
  });
  window.addEventListener("afterprint", () => become(onScreen));
  readAddress();
  document.body.classList.add("ready");
}

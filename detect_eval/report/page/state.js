// What the reader has chosen. It lives in the address, so that a reload or a link gives the same view.

import { all, byId } from "./dom.js";

// Browsers limit how often the address may change, and a dragged slider would pass that limit.
const ADDRESS_DELAY_MS = 100;

/** Each choice is a string, and is absent while it has its default value. */
export const state = {};
/** By list, how many items it shows. Like the scroll position, this survives a reload but is not part of a link. */
export const listLengths = { ...history.state?.listLengths };

const watchers = [];
let addressTimer;
let isGoingBack = false;

const watched = (watcher) => JSON.stringify(watcher.names.map((name) => state[name]));

/** Call `draw` at the start, and whenever one of these choices has changed. */
export function watch(names, draw) {
  watchers.push({ names, draw, drawn: null });
}

/** An empty string restores a choice's default. */
function assign(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") delete state[name];
    else state[name] = String(value);
  }
  saveSoon();
}

/** Change some choices, and redraw what depends on them. */
export function update(changes) {
  assign(changes);
  for (const watcher of watchers) {
    if (watched(watcher) === watcher.drawn) continue;
    watcher.draw();
    watcher.drawn = watched(watcher);
  }
}

/** Change some choices that the page already shows, without redrawing. */
export function record(changes) {
  const upToDate = watchers.filter((watcher) => watched(watcher) === watcher.drawn);
  assign(changes);
  for (const watcher of upToDate) watcher.drawn = watched(watcher);
}

/** As `update`, with a new history entry, so that the browser's Back undoes it. */
export function visit(changes) {
  save();
  history.pushState({ isVisit: true }, "");
  update(changes);
  save();
}

/** Undo a `visit` and leave its history entry. If the reader came by a link there is none, and `changes` undo it. */
export function leave(changes) {
  if (!history.state?.isVisit) update(changes);
  else if (!isGoingBack) {
    isGoingBack = true;
    history.back();
  }
}

/** Keep a text box or a menu in step with a choice. */
export function bind(control, name) {
  control.addEventListener("input", () => update({ [name]: control.value }));
  watch([name], () => {
    if (control.value !== (state[name] ?? "")) control.value = state[name] ?? "";
  });
}

/** The id of the section that the reader is looking at, or "" at the top of the page. */
function sectionInView() {
  const isInView = (section) => {
    const { top, bottom } = section.getBoundingClientRect();
    return top < innerHeight * 0.75 && bottom > innerHeight * 0.25;
  };
  const candidates = [byId(state.section), ...all("main section[id]")];
  return (scrollY > 0 && candidates.find((section) => section && isInView(section))?.id) || "";
}

function save() {
  clearTimeout(addressTimer);
  if (isGoingBack || state.printing) return;
  const entry = { ...history.state, listLengths, scrollY, unfolded: all("details").map(({ open }) => open) };
  history.replaceState(entry, "", `#${new URLSearchParams(state)}`);
}

export function saveSoon() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(save, ADDRESS_DELAY_MS);
}

/** Scroll to a section, and give it the keyboard focus. */
export function goToSection(id) {
  const section = byId(id);
  if (!section?.closest("main")) return;
  section.tabIndex = -1;
  section.scrollIntoView();
  section.focus({ preventScroll: true });
  record({ section: id });
}

const choicesIn = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));

function readAddress() {
  const [choices, isNewLink] = [choicesIn(location.hash), history.state === null];
  isGoingBack = false;
  update({ ...Object.fromEntries(Object.keys(state).map((name) => [name, ""])), ...choices });
  if (isNewLink) goToSection(choices.section);
}

function connectPrinting() {
  let folded = [];
  window.addEventListener("beforeprint", () => {
    folded = all("details:not([open])");
    for (const details of folded) details.open = true;
    update({ printing: "yes" });
  });
  window.addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
    update({ printing: "" });
  });
}

/** Draw the page. Call this once everything is watching. */
export function start() {
  // The browser would restore the scroll position before the lists are drawn.
  history.scrollRestoration = "manual";
  const saved = history.state;
  readAddress();
  if (saved) {
    for (const [index, details] of all("details").entries()) details.open = saved.unfolded?.[index];
    scrollTo(0, saved.scrollY);
  }
  window.addEventListener("popstate", readAddress);
  window.addEventListener("scroll", () => record({ section: sectionInView() }));
  document.addEventListener("toggle", saveSoon, { capture: true });
  for (const link of all('a[href^="#"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      goToSection(choicesIn(link.hash).section);
    });
  }
  connectPrinting();
  document.body.classList.add("ready");
}

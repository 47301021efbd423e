// Finding things by name, and telling long names apart.

import { data, everyClass } from "./data.js";

/** For searching: without letter case, accents, spaces, hyphens or underscores. */
export const loosely = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\s_-]|[\u0300-\u036f]/g, "");

/** Alphabetical, with "class 2" before "class 10". */
const alphabetically = new Intl.Collator("en", { numeric: true }).compare;

const looseNames = data.classes.map(loosely);

export const classesByName = everyClass.toSorted((a, b) => alphabetically(data.classes[a], data.classes[b]));

/** The classes whose names hold the text: an equal name first, then those that start with it. */
export function findClasses(text) {
  const wanted = loosely(text);
  const closeness = (label) => (looseNames[label] === wanted) + looseNames[label].startsWith(wanted);
  return classesByName
    .filter((label) => looseNames[label].includes(wanted))
    .sort((a, b) => closeness(b) - closeness(a));
}

/** Each name at about `longest` letters: its start, and the place where it parts from the name most like it. */
export function shortNames(names, longest) {
  const sorted = names.toSorted();
  const places = new Map(sorted.map((name, place) => [name, place]));
  return names.map((name) => {
    const letters = [...name];
    if (letters.length <= longest) return name;
    const neighbours = [-1, 1].map((side) => [...(sorted[places.get(name) + side] ?? "")]);
    const parting = Math.max(
      ...neighbours.map((other) => [...letters, null].findIndex((own, at) => own !== other[at])),
    );
    const piece = (start, length) =>
      letters.slice(start, start + length).join("") + (start + length < letters.length ? "…" : "");
    if (parting < longest - 4) return piece(0, longest - 1);
    const rest = longest - 7;
    return piece(0, 5) + piece(Math.min(parting - Math.floor(rest / 2), letters.length - rest), rest);
  });
}

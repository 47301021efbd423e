// Finding things by name, and telling long names apart.

import { data, everyClass } from "./data.js";

/** For searching: without letter case, accents, spaces, hyphens or underscores. */
export const loosely = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\s_-]|[\u0300-\u036f]/g, "");

/** Alphabetical, with "class 2" before "class 10". */
export const alphabetically = new Intl.Collator("en", { numeric: true }).compare;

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

/** Shorten names to about `longest` letters, keeping the start and the part that differs from the most similar name. */
export function shortNames(names, longest) {
  const sorted = names.toSorted();
  const positions = new Map(sorted.map((name, position) => [name, position]));
  return names.map((name) => {
    const letters = [...name];
    if (letters.length <= longest) return name;
    const neighbours = [-1, 1].map((side) => [...(sorted[positions.get(name) + side] ?? "")]);
    const firstDifference = Math.max(
      ...neighbours.map((other) => [...letters, null].findIndex((letter, index) => letter !== other[index])),
    );
    const piece = (start, length) =>
      letters.slice(start, start + length).join("") + (start + length < letters.length ? "…" : "");
    if (firstDifference < longest - 4) return piece(0, longest - 1);
    const rest = longest - 7;
    return piece(0, 5) + piece(Math.min(firstDifference - Math.floor(rest / 2), letters.length - rest), rest);
  });
}

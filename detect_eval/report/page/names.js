// Finding classes by name, and telling long names apart.

import { data, everyClass } from "./data.js";
import { alphabetically, loosely } from "./dom.js";

const LONGEST_NAME = 18;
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

/** Each name, cut to its start and to the place where it parts from the name that is most like it. */
export function shortNames(names) {
  const spelt = names.map((name) => [...name]);
  return spelt.map((letters) => {
    if (letters.length <= LONGEST_NAME) return letters.join("");
    const shared = (other) => [...letters, null].findIndex((letter, at) => letter !== other[at]);
    const parting = Math.max(...spelt.map((other) => (other === letters ? 0 : shared(other))));
    const piece = (start, length) =>
      letters.slice(start, start + length).join("") + (start + length < letters.length ? "…" : "");
    if (parting < LONGEST_NAME - 4) return piece(0, LONGEST_NAME - 1);
    return piece(0, 5) + piece(Math.min(parting - 3, letters.length - 11), 11);
  });
}

// The data that Python wrote into the page.

import { byId } from "./dom.js";

/** A column of numbers, as `packed` in columns.py wrote it. */
async function unpackedColumn({ packed, length, lag, unit }) {
  const text = atob(packed);
  const compressed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) compressed[index] = text.charCodeAt(index);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  if (length === null) return planes;
  const numbers = new Int32Array(length);
  for (let row = 0; row < length; row++) {
    let bits = 0;
    for (let at = row, shift = 0; at < planes.length; at += length, shift += 8) bits |= planes[at] << shift;
    // Undo the zigzag encoding, and then the differencing.
    numbers[row] = ((bits >>> 1) ^ -(bits & 1)) + (lag && row >= lag ? numbers[row - lag] : 0);
  }
  if (unit === null) return numbers;
  const scaled = new Float64Array(numbers);
  for (let row = 0; row < length; row++) scaled[row] *= unit;
  return scaled;
}

/** Unpack, in place, every column within a value. */
function unpack(value) {
  const inner = Object.entries(value).filter(([, item]) => item !== null && typeof item === "object");
  return Promise.all(
    inner.map(async ([key, item]) => {
      if (typeof item.packed === "string") value[key] = await unpackedColumn(item);
      else await unpack(item);
    }),
  );
}

export const data = JSON.parse(byId("data").textContent);
await unpack(data);

/** In the matrix, the background follows the classes. */
export const BACKGROUND = data.classes.length;
export const everyClass = data.classes.map((_, label) => label);
export const className = (label) => (label === BACKGROUND ? data.background : data.classes[label]);

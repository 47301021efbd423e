// The confusion matrix, its largest errors, and the boxes behind the chosen cell.

const MOST_CLASSES_SHOWN = 20;
const CLASSES_BESIDE_THE_REST = 12;
const LARGEST_ERRORS = 6;
const CARDS_AT_ONCE = 24;
const isPooled = data.classes.length > MOST_CLASSES_SHOWN;
const everyClass = data.classes.map((_, label) => label);

/** A row or column of the matrix: one class, the background, or all the classes that are not shown. */
const single = (label) => ({ key: String(label), label, name: className(label), has: (other) => other === label });

const largestErrors = (cells) => cells.filter((cell) => cell.row !== cell.column).sort((a, b) => b.count - a.count);

/** With many classes: the given ones, the classes that they are confused with, and then the most confused. */
function matrixAxis(cells, centre) {
  if (!isPooled) return [...everyClass, BACKGROUND].map(single);
  const rank = ({ row, column }) =>
    row === BACKGROUND || column === BACKGROUND ? 2 : centre.includes(row) || centre.includes(column) ? 0 : 1;
  const ranked = largestErrors(cells).sort((a, b) => rank(a) - rank(b));
  const wanted = new Set([...centre, ...ranked.flatMap((cell) => [cell.column, cell.row]), ...everyClass]);
  wanted.delete(BACKGROUND);
  const shown = [...wanted].slice(0, CLASSES_BESIDE_THE_REST).sort((a, b) => a - b);
  const rest = {
    key: "rest",
    name: `${whole(data.classes.length - shown.length)} other classes`,
    has: (label) => label !== BACKGROUND && !shown.includes(label),
  };
  return [...shown.map(single), rest, single(BACKGROUND)];
}

function cellTitle(row, column) {
  if (row.label === BACKGROUND) return `${column.name}: missed`;
  if (column.label === BACKGROUND) return `${row.name}: false alarms`;
  if (row.key !== column.key) return `${column.name} called ${row.name}`;
  return row.key === "rest" ? `${row.name}: correct, or confused among themselves` : `${row.name}: correct`;
}

function drawMatrix({ cells, axis, chosen }, choose) {
  const place = [...everyClass, BACKGROUND].map((label) => axis.findIndex((line) => line.has(label)));
  const counts = axis.map(() => axis.map(() => 0));
  for (const { row, column, count } of cells) counts[place[row]][place[column]] += count;
  const totals = axis.map((_, across) => counts.reduce((sum, row) => sum + row[across], 0));

  function cell(row, down, column, across) {
    if (row.label === BACKGROUND && column.label === BACKGROUND) return html("td");
    const count = counts[down][across];
    const isChosen = row.key === chosen.row.key && column.key === chosen.column.key;
    const kind = count === 0 ? "empty" : row !== column ? "wrong" : row.key === "rest" ? "mixed" : "right";
    const attributes = {
      type: "button",
      class: kind,
      tabindex: isChosen ? 0 : -1,
      title: cellTitle(row, column),
      "aria-label": `${cellTitle(row, column)}, ${whole(count)}`,
      "aria-pressed": isChosen,
      "data-key": `${row.key}/${column.key}`,
      click: () => choose(row, column),
    };
    const button = html("button", attributes, whole(count));
    // The square root keeps a few errors visible beside many correct boxes.
    button.style.setProperty("--share", count && Math.sqrt(count / totals[across]));
    return html("td", {}, button);
  }

  const heading = (scope, line) =>
    html("th", { scope, title: line.name, class: line.label < BACKGROUND ? "" : "special" }, html("span", {}, line.name));
  byId("matrix").classList.toggle("crowded", axis.length > 7);
  byId("matrix-and-boxes").classList.toggle("uneven", axis.length > 11);
  redraw(byId("matrix"), [
    html("thead", {}, html("tr", {}, html("td"), axis.map((line) => heading("col", line)))),
    html(
      "tbody",
      {},
      axis.map((row, down) =>
        html("tr", {}, heading("row", row), axis.map((column, across) => cell(row, down, column, across))),
      ),
    ),
  ]);
}

function moveInMatrix(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from) return;
  event.preventDefault();
  const row = byId("matrix").rows[from.parentElement.rowIndex + step[0]];
  const button = row?.cells[from.cellIndex + step[1]]?.querySelector("button");
  button?.focus();
  button?.click();
}

function drawLargestErrors({ cells }, reveal) {
  const chips = largestErrors(cells)
    .slice(0, LARGEST_ERRORS)
    .map(({ row, column, count }) => {
      const attributes = { type: "button", "data-key": `${row}/${column}`, click: () => reveal(row, column) };
      const title = cellTitle(single(row), single(column));
      return html("li", {}, html("button", attributes, title, " ", html("b", {}, whole(count))));
    });
  redraw(byId("largest"), chips.length ? chips : [html("li", { class: "hint" }, "None at this threshold.")]);
}

function drawCell({ stop, cells, chosen: { row, column }, cards }) {
  const inCell = (predicted, truth) => row.has(predicted) && column.has(truth);
  const labelOf = (number) => (number < 0 ? BACKGROUND : number);
  const total = cells.reduce((sum, cell) => sum + (inCell(cell.row, cell.column) ? cell.count : 0), 0);
  const known = [];
  for (let box = data.cellsStart; box < boxes.image.length; box++) {
    if (inCell(labelOf(boxes.predicted[box]), labelOf(boxes.truth[box])) && isCounted(box, stop)) known.push(box);
  }
  const hasPicture = (box) => boxes.picture[box] >= 0;
  const merit = (box) => boxes.score[box] ?? -(boxes.foundAt[box] ?? -Number.MAX_VALUE);
  known.sort((a, b) => hasPicture(b) - hasPicture(a) || merit(b) - merit(a));

  const shown = known.slice(0, cards);
  const point = stop === data.ownStop ? data.ownPoint : `threshold ${data.stops[stop].label}`;
  const sentences = [`${counted(total, "box", "boxes")} at ${point}.`];
  if (shown.length < known.length) sentences.push(`Showing ${whole(shown.length)}.`);
  if (known.length < total) {
    const rest = stop === data.ownStop ? "boxes.csv lists all" : "run again with this --threshold for all";
    sentences.push(`This page holds ${whole(known.length)} of them; ${rest}.`);
  }
  byId("cell-title").textContent = cellTitle(row, column);
  byId("cell-count").textContent = sentences.join(" ");
  byId("cell-boxes").replaceChildren(...shown.map(boxCard));
  byId("cell-more").hidden = shown.length === known.length;
}

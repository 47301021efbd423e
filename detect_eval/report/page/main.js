// What the reader has chosen, and the controls that change it.

const hasManyClasses = data.classes.length > CLASSES_AT_ONCE;
const state = {
  stop: data.ownStop,
  cells: cellsAt(data.ownStop),
  axis: [],
  chosen: null,
  cards: CARDS_AT_ONCE,
  filter: "",
  sortBy: COLUMNS.find((column) => column.title === (hasManyClasses ? "FN" : "Class")),
  rising: !hasManyClasses,
  classRows: CLASSES_AT_ONCE,
};

function update(changes) {
  Object.assign(state, changes);
  const stop = data.stops[state.stop];
  byId("slider").value = state.stop;
  byId("slider").setAttribute("aria-valuetext", `${stop.label}, mean F1 ${stop.mean.f1}`);
  byId("threshold").textContent = stop.label;
  byId("reset").setAttribute("aria-disabled", state.stop === data.ownStop);
  for (const measure of MEASURES) byId(`mean-${measure}`).textContent = stop.mean[measure];
  drawMatrix(state, choose);
  drawLargestErrors(state, reveal);
  drawCell(state);
  drawClasses(state, sort, showClass);
  drawCurve(state);
}

function moveTo(stop) {
  update({ stop, cells: cellsAt(stop), cards: CARDS_AT_ONCE });
}

function choose(row, column) {
  update({ chosen: { row, column }, cards: CARDS_AT_ONCE });
  byId("cell-scroll").scrollTop = 0;
}

/** Choose a cell by its classes, which the matrix may first have to make room for. */
function reveal(row, column) {
  const isShown = (label) => state.axis.some((line) => line.label === label);
  if (!isShown(row) || !isShown(column)) {
    state.axis = matrixAxis(state.cells, [row, column].filter((label) => label !== BACKGROUND));
  }
  choose(single(row), single(column));
}

/** Centre the matrix on a class, and choose its largest error. */
function showClass(label) {
  state.axis = matrixAxis(state.cells, [label]);
  const cell = largestErrors(state.cells).find(({ row, column }) => row === label || column === label);
  reveal(cell?.row ?? label, cell?.column ?? label);
  byId("explore").scrollIntoView();
}

function sort(column) {
  update({ sortBy: column, rising: column === state.sortBy ? !state.rising : Boolean(column.worstIsLow) });
}

function connectControls() {
  const on = (id, type, listener) => byId(id).addEventListener(type, listener);
  on("slider", "input", (event) => moveTo(event.target.valueAsNumber));
  on("reset", "click", () => moveTo(data.ownStop));
  on("curve", "click", (event) => moveTo(stopUnder(event)));
  on("matrix", "keydown", moveInMatrix);
  on("cell-more", "click", () => update({ cards: state.cards + 2 * CARDS_AT_ONCE }));
  on("class-more", "click", () => update({ classRows: state.classRows * 4 }));
  on("filter", "input", (event) => update({ filter: event.target.value }));
  on("focus", "input", (event) => {
    const label = data.classes.indexOf(event.target.value);
    if (label >= 0) showClass(label);
  });
  on("zoom-close", "click", () => byId("zoom").close());
  on("zoom", "click", (event) => event.target === byId("zoom") && byId("zoom").close());
  window.addEventListener("resize", () => drawCurve(state));
}

function start() {
  byId("slider").max = data.stops.length - 1;
  byId("filter").hidden = !hasManyClasses;
  if (isPooled) {
    byId("focus-control").hidden = false;
    byId("class-names").replaceChildren(...data.classes.map((name) => html("option", { value: name })));
    byId("matrix-hint").textContent = `It names ${CLASSES_BESIDE_THE_REST} of the most confused classes and pools the rest.`;
  }
  byId("worst-images").replaceChildren(...data.worstImages.map(imageCard));
  byId("mistake-boxes").replaceChildren(...Array.from({ length: data.mistakesEnd }, (_, box) => boxCard(box)));
  connectControls();
  state.axis = matrixAxis(state.cells, []);
  const first = largestErrors(state.cells)[0] ?? state.cells[0] ?? { row: 0, column: 0 };
  reveal(first.row, first.column);
}

start();

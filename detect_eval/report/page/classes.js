// The table of classes, which sorts, filters and grows by pages.

const CLASSES_AT_ONCE = 15;

const countColumn = (title, name) => ({
  title,
  value: (label, stop) => valueAt(data.perClass[name][label], stop),
  text: whole,
  micro: (stop) => whole(stop[name]),
});

/** Ratios come as thousandths that Python has rounded, with -1 for undefined. */
const ratioColumn = (title, name) => ({
  title,
  value: (label, stop) => {
    const thousandths = valueAt(data.perClass[name][label], stop);
    return thousandths < 0 ? NaN : thousandths;
  },
  text: (thousandths) => (Number.isNaN(thousandths) ? "-" : (thousandths / 1000).toFixed(3)),
  mean: (stop) => stop.mean[name],
  micro: (stop) => stop.micro[name],
  worstIsLow: true,
});

const thresholdColumn = {
  title: "Threshold",
  value: (label, stop) => Number(stop === data.ownStop ? data.classThresholds[label] : data.stops[stop].label),
  text: String,
};

const COLUMNS = [
  { title: "Class", value: (label) => label, worstIsLow: true },
  ...(data.classThresholds ? [thresholdColumn] : []),
  { title: "Objects", value: (label) => data.objects[label], text: whole, micro: (stop) => whole(stop.tp + stop.fn) },
  countColumn("TP", "tp"),
  countColumn("FP", "fp"),
  countColumn("FN", "fn"),
  ratioColumn("Precision", "precision"),
  ratioColumn("Recall", "recall"),
  ratioColumn("F1", "f1"),
  {
    title: "AP",
    value: (label) => Number(data.ap[label]),
    text: (ap) => (Number.isNaN(ap) ? "-" : ap.toFixed(3)),
    mean: () => data.meanAp,
    worstIsLow: true,
  },
];

function sortedClasses({ stop, filter, sortBy, rising }) {
  const wanted = filter.trim().toLowerCase();
  return everyClass
    .filter((label) => data.classes[label].toLowerCase().includes(wanted))
    .map((label) => [label, sortBy.value(label, stop)])
    .sort(([, a], [, b]) => Number.isNaN(a) - Number.isNaN(b) || (rising ? a - b : b - a) || 0)
    .map(([label]) => label);
}

function drawClasses(state, sort, showClass) {
  const { tHead, tBodies, tFoot } = byId("class-table");
  const [, ...numbers] = COLUMNS;
  const heading = (column) => {
    const order = column !== state.sortBy ? "none" : state.rising ? "ascending" : "descending";
    const attributes = { type: "button", "data-key": column.title, click: () => sort(column) };
    return html("th", { scope: "col", "aria-sort": order }, html("button", attributes, column.title));
  };
  const row = (name, text) =>
    html("tr", {}, html("th", { scope: "row" }, name), numbers.map((column) => html("td", {}, text(column))));
  const classRow = (label) => {
    const attributes = { type: "button", "data-key": label, title: data.classes[label], click: () => showClass(label) };
    return row(html("button", attributes, data.classes[label]), (of) => of.text(of.value(label, state.stop)));
  };
  const averageRow = (name) => row(name, (column) => column[name]?.(data.stops[state.stop]) ?? "");

  const matching = sortedClasses(state);
  const shown = matching.slice(0, state.classRows);
  redraw(tHead, [html("tr", {}, COLUMNS.map(heading))]);
  redraw(tBodies[0], shown.map(classRow));
  tFoot.replaceChildren(averageRow("mean"), averageRow("micro"));
  byId("class-paging").hidden = shown.length === data.classes.length;
  byId("class-count").textContent = `${whole(shown.length)} of ${counted(data.classes.length, "class", "classes")}.`;
  byId("class-more").hidden = shown.length === matching.length;
}

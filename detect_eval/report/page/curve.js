// Mean F1, precision and recall against the threshold, with a marker at the slider's stop.

const MARGIN = { left: 34, right: 14, top: 10, bottom: 40 };
const MEASURES = ["precision", "recall", "f1"];

function curveScales() {
  const { width, height } = byId("curve").getBoundingClientRect();
  const [low, high] = [data.curve.threshold[0], data.curve.threshold.at(-1)];
  return {
    low,
    high,
    width,
    x: (threshold) => MARGIN.left + (((threshold ?? low) - low) / (high - low)) * (width - MARGIN.left - MARGIN.right),
    y: (value) => MARGIN.top + (1 - value) * (height - MARGIN.top - MARGIN.bottom),
  };
}

function roundTicks(low, high) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = unit * [1, 2, 5, 10].find((factor) => (high - low) / (unit * factor) <= 6);
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, at) => Number(((first + at) * step).toPrecision(12)));
}

function drawCurve({ stop }) {
  const { low, high, x, y } = curveScales();
  const grid = [0, 0.2, 0.4, 0.6, 0.8, 1].flatMap((value) => [
    svg("line", { class: "grid", x1: x(low), x2: x(high), y1: y(value), y2: y(value) }),
    svg("text", { x: x(low) - 8, y: y(value) + 4, "text-anchor": "end" }, String(value)),
  ]);
  const below = (at, drop, text) => svg("text", { x: x(at), y: y(0) + drop, "text-anchor": "middle" }, text);
  const lines = MEASURES.map((measure) => {
    const points = data.curve[measure].flatMap((value, at) =>
      value === null ? [] : [`${x(data.curve.threshold[at]).toFixed(1)},${y(value).toFixed(1)}`],
    );
    return svg("polyline", { class: measure, points: points.join(" ") });
  });
  const upright = (at, attributes) => {
    const across = x(data.stops[at].threshold);
    return svg("line", { x1: across, x2: across, y1: y(0), y2: y(1), ...attributes });
  };
  const { threshold, mean } = data.stops[stop];
  const dots = MEASURES.filter((measure) => !Number.isNaN(Number(mean[measure]))).map((measure) =>
    svg("circle", { class: measure, cx: x(threshold), cy: y(Number(mean[measure])), r: 4.5 }),
  );
  byId("curve").replaceChildren(
    ...grid,
    ...roundTicks(low, high).map((tick) => below(tick, 18, String(tick))),
    below((low + high) / 2, 36, "Threshold"),
    upright(data.ownStop, { class: "own" }),
    ...lines,
    upright(stop, { id: "marker" }),
    ...dots,
  );
}

/** The stop nearest to a click on the curve. */
function stopUnder(event) {
  const { x } = curveScales();
  const across = event.clientX - byId("curve").getBoundingClientRect().left;
  const distances = data.stops.map((stop) => Math.abs(x(stop.threshold) - across));
  return distances.indexOf(Math.min(...distances));
}

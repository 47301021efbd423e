// Mean F1, precision and recall against the threshold, with a marker at the slider's position.

import { data } from "./data.js";
import { byId, fill, on, svg } from "./dom.js";
import { current, MEASURES, moveTo, nearestPosition, own } from "./slider.js";
import { state, watch } from "./state.js";

const MARGIN = { left: 34, right: 14, top: 10, bottom: 40 };
const ON_PAPER = { width: 680, height: 240 };

function curveScales() {
  const { width, height } = state.printing ? ON_PAPER : byId("curve").getBoundingClientRect();
  const [low, high] = [data.thresholds[0].value ?? data.curve.threshold[0], data.curve.threshold.at(-1)];
  const x = (threshold) =>
    MARGIN.left + (((threshold ?? low) - low) / (high - low)) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => MARGIN.top + (1 - value) * (height - MARGIN.top - MARGIN.bottom);
  return { low, high, width, height, x, y };
}

function roundTicks(low, high) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 6));
  const gap = unit * [1, 2, 5, 10].find((factor) => (high - low) / (unit * factor) <= 6);
  const first = Math.ceil(low / gap - 1e-9);
  const count = Math.floor(high / gap + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, index) => Number(((first + index) * gap).toPrecision(12)));
}

function drawCurve() {
  const { low, high, width, height, x, y } = curveScales();
  const grid = [0, 0.2, 0.4, 0.6, 0.8, 1].map((level) => [
    svg("line", { class: "grid", x1: x(low), x2: x(high), y1: y(level), y2: y(level) }),
    svg("text", { x: x(low) - 8, y: y(level) + 4, "text-anchor": "end" }, String(level)),
  ]);
  const below = (at, drop, text) => svg("text", { x: x(at), y: y(0) + drop, "text-anchor": "middle" }, text);
  const lines = ["micro", ...MEASURES].map((measure) => {
    const points = data.curve[measure].flatMap((level, index) =>
      level === null ? [] : [`${x(data.curve.threshold[index]).toFixed(1)},${y(level).toFixed(1)}`],
    );
    return svg("polyline", { class: measure, points: points.join(" ") });
  });
  const verticalLine = (at, attributes) => svg("line", { x1: x(at), x2: x(at), y1: y(0), y2: y(1), ...attributes });
  const { value, mean, label } = current();
  const isDrawn = (measure) => typeof data.curve[measure][data.curve.threshold.indexOf(value)] === "number";
  const dots = MEASURES.filter(isDrawn).map((measure) =>
    svg("circle", { class: measure, cx: x(value), cy: y(Number(mean[measure])), r: 4.5 }),
  );
  byId("curve").setAttribute("viewBox", `0 0 ${width} ${height}`);
  fill(byId("curve"), [
    grid,
    roundTicks(low, high).map((tick) => below(tick, 18, String(tick))),
    below((low + high) / 2, 36, "Threshold"),
    lines,
    // Per-class thresholds have no position on this axis.
    !Number.isNaN(Number(own.label)) && verticalLine(own.value, { class: "own" }),
    !Number.isNaN(Number(label)) && [verticalLine(value, { id: "marker" }), dots],
  ]);
}

function moveToClick(event) {
  const { low, high, x } = curveScales();
  const across = event.clientX - byId("curve").getBoundingClientRect().left;
  moveTo(nearestPosition(low + ((across - x(low)) / (x(high) - x(low))) * (high - low)));
}

export function connectCurve() {
  const { precision, micro } = data.curve;
  byId("precision-end").hidden = !precision.some((level, index) => level === null && micro[index] !== null);
  on("curve", "click", moveToClick);
  watch(["threshold", "printing"], drawCurve);
  new ResizeObserver(drawCurve).observe(byId("curve-panel"));
}

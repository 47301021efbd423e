// A card for each box: its picture or a sketch, with the label and the prediction drawn.

const boxes = data.boxes;
const CONTEXT = 1.8;
const LEAST_CONTEXT = 48;

/** Whether the matrix counts this box at this stop. Python wrote one bit per stop. */
const isCounted = (box, stop) => (parseInt(boxes.stops[box][stop >> 2], 16) & (8 >> (stop & 3))) !== 0;
const lacksOutline = (box) => boxes.outlines !== null && !(box in boxes.outlines);
const scoreText = (score) => score.toPrecision(3);

function shapesOf(box) {
  return ["truth", "predicted"].flatMap((side) => {
    const sides = boxes[`${side}Box`][box];
    if (sides === null) return [];
    const [left, top, width, height] = sides;
    const path = boxes.outlines?.[box]?.[side] ?? `M${left} ${top}h${width}v${height}h${-width}Z`;
    return [{ side, path, sides }];
  });
}

/** A square around the shapes, in the picture's pixels, and inside the picture where it fits. */
function viewAround(shapes, picture) {
  const scale = picture?.scale ?? [1, 1];
  const spans = [0, 1].map((axis) => [
    scale[axis] * Math.min(...shapes.map(({ sides }) => sides[axis])),
    scale[axis] * Math.max(...shapes.map(({ sides }) => sides[axis] + sides[axis + 2])),
  ]);
  const longest = Math.max(...spans.map(([low, high]) => high - low));
  const side = picture
    ? Math.min(Math.max(CONTEXT * longest, LEAST_CONTEXT), Math.max(...picture.window.slice(2)))
    : 1.25 * longest || 1;
  const corner = spans.map(([low, high], axis) => {
    const centred = (low + high - side) / 2;
    if (!picture) return centred;
    const [start, room] = [picture.window[axis], picture.window[axis + 2] - side];
    return room < 0 ? start + room / 2 : Math.min(Math.max(centred, start), start + room);
  });
  return [...corner, side, side];
}

function drawing(shapes, picture, view) {
  const [x, y, width, height] = picture?.window ?? [];
  const strokes = (kind) => shapes.map(({ side, path }) => svg("path", { d: path, class: kind ?? side }));
  return svg(
    "svg",
    { viewBox: view.join(" "), class: picture ? "drawing" : "drawing sketch", "aria-hidden": "true" },
    picture ? svg("image", { href: picture.source, x, y, width, height, preserveAspectRatio: "none" }) : null,
    svg("g", { transform: `scale(${picture?.scale ?? 1})` }, picture ? strokes("halo") : [], strokes()),
  );
}

function enlarge(shapes, picture, caption) {
  byId("zoom-content").replaceChildren(drawing(shapes, picture, picture.window), caption.cloneNode(true));
  byId("zoom").showModal();
}

function card(name, lines, shapes, picture, view) {
  const caption = html(
    "div",
    { class: "caption" },
    lines.map((line) => html("p", {}, line)),
    html("p", { class: "file", title: name }, name),
  );
  if (!picture) {
    return html("li", { class: "plain" }, drawing(shapes, null, viewAround(shapes)), caption);
  }
  const attributes = { type: "button", "aria-label": `Enlarge ${name}`, click: () => enlarge(shapes, picture, caption) };
  return html("li", {}, html("button", attributes, drawing(shapes, picture, view)), caption);
}

function boxLines(box) {
  const [predicted, truth, nearest] = [boxes.predicted, boxes.truth, boxes.nearest].map((of) => data.classes[of[box]]);
  const overlap = `IoU\u00a0${boxes.iou[box]?.toFixed(2)}`;
  if (predicted === undefined) {
    const found = boxes.foundAt[box];
    return [`${truth}, missed`, found === null ? "at every threshold" : `found at score ${scoreText(found)}`];
  }
  const claim = `${predicted} ${scoreText(boxes.score[box])}`;
  if (truth !== undefined) {
    return [claim, boxes.predicted[box] === boxes.truth[box] ? overlap : `on ${truth}, ${overlap}`];
  }
  if (nearest === undefined) return [claim, "no label here"];
  return [claim, `${data.errorTypes[boxes.error[box]]}: ${overlap} with ${nearest}`];
}

function boxCard(box) {
  const picture = data.pictures[boxes.picture[box]];
  const shapes = shapesOf(box);
  const [left, top, width, height] = (boxes.predictedBox[box] ?? boxes.truthBox[box]).map((number) =>
    data.inPixels ? Math.round(number) : number,
  );
  const lines = boxLines(box);
  if (!picture) lines.push(`${width} × ${height} at ${left}, ${top}`);
  if (lacksOutline(box)) lines.push("only the envelope is drawn");
  return card(data.imageNames[boxes.image[box]], lines, shapes, picture, picture && viewAround(shapes, picture));
}

function imageCard(image) {
  const picture = data.pictures[image.picture];
  const kinds = [
    `${whole(image.missed)} missed`,
    counted(image.false_alarms, "false alarm"),
    `${whole(image.confused)} confused`,
  ].filter((text) => !text.startsWith("0"));
  const drawn = image.boxes.length < image.errors ? ` (${image.boxes.length} drawn)` : "";
  const lines = [`${counted(image.errors, "error")}${drawn}, ${whole(image.correct)} correct`, kinds.join(", ")];
  if (image.boxes.some(lacksOutline)) lines.push("some are drawn as envelopes");
  // The object that a false alarm merely comes close to is no error.
  const errorShapes = (box) => shapesOf(box).filter(({ side }) => boxes[side][box] >= 0);
  return card(image.image, lines, image.boxes.flatMap(errorShapes), picture, picture?.window);
}

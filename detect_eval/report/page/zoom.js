// Zooming and panning one or two scenes together, by wheel, drag, pinch or call.

// In pixels of the image.
const NARROWEST_VIEW = 12;
// The view of a box is this many times as large as the box.
const SURROUNDINGS = 2.6;
const ROOM_FOR_NAMES = 1.06;

export class Zoom {
  scenes = [];
  /** By id, where each finger or the held mouse last was. */
  pointers = new Map();
  /** How many pixels the pointer has moved since it was pressed. */
  dragged = 0;

  /** `onShow` is called after each change of view. */
  constructor(stage, onShow) {
    this.onShow = onShow;
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.by(2 ** (-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 200, 1)), event);
    });
    stage.addEventListener("pointerdown", (event) => {
      this.pointers.set(event.pointerId, event);
      this.dragged = 0;
    });
    window.addEventListener("pointermove", (event) => this.pointers.has(event.pointerId) && this.drag(event));
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, (event) => this.pointers.delete(event.pointerId));
    }
    new ResizeObserver(() => this.scenes.length && this.show(this.view)).observe(stage);
  }

  get frame() {
    return this.scenes[0].element.getBoundingClientRect();
  }

  get aspect() {
    return this.frame.width / this.frame.height;
  }

  show(view) {
    const [width, height] = this.scenes[0].size;
    const within = (middle, end) => Math.min(Math.max(middle, -0.25 * end), 1.25 * end);
    this.view = { x: within(view.x, width), y: within(view.y, height), width: view.width };
    for (const scene of this.scenes) scene.show(this.view, this.aspect);
    this.onShow();
  }

  /** Show a box with its surroundings, or the whole image if `box` is null. */
  to(box) {
    const view = box
      ? this.scenes[0].viewAround(box, this.aspect, SURROUNDINGS)
      : this.scenes[0].wholeView(this.aspect);
    this.show({ ...view, width: view.width * ROOM_FOR_NAMES });
  }

  /** Zoom in by a factor. What is under the pointer stays there. */
  by(factor, pointer) {
    const { x, y, width } = this.view;
    const next = Math.min(Math.max(width / factor, NARROWEST_VIEW), 1.5 * this.scenes[0].wholeView(this.aspect).width);
    const frame = pointer?.target.closest(".scene")?.getBoundingClientRect();
    if (!frame) return this.show({ x, y, width: next });
    const shift = (offset) => (offset * (width - next)) / frame.width;
    const [across, down] = [pointer.x - frame.x - frame.width / 2, pointer.y - frame.y - frame.height / 2];
    this.show({ x: x + shift(across), y: y + shift(down), width: next });
  }

  /** Move the view by pixels of the screen. */
  pan(across, down) {
    const { x, y, width } = this.view;
    const scale = width / this.frame.width;
    this.show({ x: x + across * scale, y: y + down * scale, width });
  }

  drag(event) {
    const last = this.pointers.get(event.pointerId);
    const other = [...this.pointers.values()].find((pointer) => pointer !== last);
    const distance = (one, two) => Math.hypot(one.x - two.x, one.y - two.y);
    this.pointers.set(event.pointerId, event);
    this.dragged += distance(event, last);
    if (other) this.by(distance(event, other) / distance(last, other) || 1, other);
    else this.pan(last.x - event.x, last.y - event.y);
  }
}

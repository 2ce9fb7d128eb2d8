// What the pointer does on the picture.

export const HINTS = {
  move: "Drag to pan, or drag an electrode to correct it. The wheel zooms.",
  tip: "Click a catheter's tip.",
  electrodes: "Click each electrode, from the tip, then press Done.",
  outline: "Click along the outline, then press Done. It follows the reference catheter.",
  pane: "Drag a box around the X-ray picture.",
  mask: "Drag a box over text or a trace.",
};

/** `host` gives `catheters()`, `size()`, `hold()`, `tip(point)`, `correct(catheter)` and `changed()`. */
export class Marking {
  tool = "move";
  points = [];
  pane = null;
  masks = [];
  dragged = null; // a copy of the catheter whose electrode is being moved

  constructor(picture, host) {
    Object.assign(this, { picture, host });
    const canvas = picture.canvas, at = (event) => [event.offsetX, event.offsetY];
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      const [move, end] = this.begin(at(event));
      canvas.onpointermove = (event) => (move?.(at(event)), host.changed());
      canvas.onpointerup = canvas.onpointercancel = (event) => {
        canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
        if (event.type === "pointerup") end?.();
        this.dragged = null;
        host.changed();
      };
      host.changed();
    };
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      picture.zoomBy(Math.exp(-event.deltaY / 400), at(event));
      host.changed();
    });
  }

  get boxes() {
    return [...(this.pane ? [["pane", this.pane]] : []), ...this.masks.map((mask) => ["mask", mask])];
  }

  undo() {
    if (this.tool === "pane") this.pane = null;
    else (this.tool === "mask" ? this.masks : this.points).pop();
  }

  /** Returns what to do as the pointer moves, and when it lifts. */
  begin(start) {
    const { picture, host } = this, point = picture.toSource(start);
    if (this.tool === "tip") host.tip(point);
    else if (this.tool === "pane" || this.tool === "mask") return this.box(point);
    else if (this.tool !== "move") (host.hold(), this.points.push(point));
    else return this.grab(start) ?? [(to) => picture.toSource(to).forEach((now, axis) => (picture.pan[axis] += picture.zoom > 1 ? point[axis] - now : 0))];
    return [];
  }

  box(corner) {
    const size = this.host.size(), slot = this.masks.length;
    const edge = (point) => point.map((value, axis) => Math.min(Math.max(Math.round(value + 0.5), 0), size[axis]));
    return [(to) => {
      const [[x1, y1], [x2, y2]] = [edge(corner), edge(this.picture.toSource(to))];
      const box = [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
      if (!box[2] || !box[3]) return;
      if (this.tool === "pane") this.pane = box;
      else this.masks[slot] = box;
    }];
  }

  grab([x, y]) {
    const distance = (point) => Math.hypot(...this.picture.toScreen(point).map((value, axis) => value - [x, y][axis]));
    const all = this.host.catheters().flatMap((one) => one.electrodes.map((point, index) => [distance(point), one, index]));
    const [apart, catheter, index] = all.sort((a, b) => a[0] - b[0])[0] ?? [Infinity];
    if (apart > 14) return null;
    this.host.hold();
    const dragged = (this.dragged = structuredClone(catheter));
    let moved = false;
    const move = (to) => ([dragged.electrodes[index], moved] = [this.picture.toSource(to), true]);
    return [move, () => moved && this.host.correct(dragged)];
  }
}

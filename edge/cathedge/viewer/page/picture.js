// The X-ray picture and its overlay. Points are in source pixels.
import { fresh, label, line, ring } from "./canvas.js";

const TIP = "#00ffff", RING = "#ffeb00", PROXIMAL = "#ff2828", OUTLINE = "#50ff78", DRAFT = "#ff9cf5";

export class Picture {
  constructor(canvas) {
    this.canvas = canvas;
    this.box = [0, 0, 1, 1];
    this.fit();
  }

  fit() {
    [this.zoom, this.pan] = [1, [0, 0]];
  }

  get scale() {
    return this.zoom * Math.min(this.canvas.clientWidth / this.box[2], this.canvas.clientHeight / this.box[3]);
  }

  toScreen([x, y]) {
    const [left, top, width, height] = this.box;
    return [
      (x + 0.5 - left - width / 2 - this.pan[0]) * this.scale + this.canvas.clientWidth / 2,
      (y + 0.5 - top - height / 2 - this.pan[1]) * this.scale + this.canvas.clientHeight / 2,
    ];
  }

  toSource([x, y]) {
    const [originX, originY] = this.toScreen([0, 0]);
    return [(x - originX) / this.scale, (y - originY) / this.scale];
  }

  /** Keeps the point under `at` where it is. */
  zoomBy(factor, at = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    const before = this.toSource(at);
    this.zoom = Math.min(Math.max(this.zoom * factor, 1), 16);
    const after = this.toSource(at);
    this.pan = this.zoom === 1 ? [0, 0] : this.pan.map((pan, axis) => pan + before[axis] - after[axis]);
  }

  /** `catheters` are those to draw; `editable` ones may be doubtful, and are then drawn as crosses. */
  draw({ image, box, dimmed, catheters, outlines, marks }) {
    const pen = fresh(this.canvas);
    this.box = box ?? this.box;
    if (image) {
      pen.globalAlpha = dimmed ? 0.5 : 1;
      pen.drawImage(image, ...this.toScreen([box[0] - 0.5, box[1] - 0.5]), box[2] * this.scale, box[3] * this.scale);
      pen.globalAlpha = 1;
    }
    const screen = (points) => points.map((point) => this.toScreen(point));
    for (const outline of outlines) line(pen, screen(outline.points), OUTLINE, 2);
    const radius = Math.min(5 + 0.8 * this.zoom, 11);
    for (const { name, electrodes, seen, valid } of catheters) {
      const points = screen(electrodes);
      points.forEach(([x, y], index) => {
        const colour = index === 0 ? TIP : index === points.length - 1 ? PROXIMAL : RING;
        if (!valid) for (const side of [-4, 4]) line(pen, [[x - 4, y - side], [x + 4, y + side]], colour);
        else ring(pen, [x, y], seen[index] ? radius : 2, colour);
      });
      if (points.length) label(pen, valid ? name : `${name}?`, points[0][0] + radius + 4, points[0][1] - radius - 4);
    }
    line(pen, screen(marks.points), DRAFT, 1);
    for (const point of screen(marks.points)) ring(pen, point, 3, DRAFT);
    pen.setLineDash([6, 4]);
    for (const [name, [x, y, width, height]] of marks.boxes) {
      const [[left, top], [right, bottom]] = screen([[x - 0.5, y - 0.5], [x + width - 0.5, y + height - 0.5]]);
      line(pen, [[left, top], [right, top], [right, bottom], [left, bottom]], DRAFT, 2, true);
      label(pen, name, left + 5, top + 16, DRAFT);
    }
  }
}

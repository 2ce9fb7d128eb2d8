// Breathing and heartbeat, along the direction in which each moves most.
import { fresh, label, line } from "./canvas.js";

const SPAN_US = 10e6;

export class Traces {
  samples = [];

  constructor(canvas) {
    this.canvas = canvas;
  }

  add(tracks) {
    if (!tracks?.motion) this.samples = [];
    else if (tracks.captured_us !== this.samples.at(-1)?.captured_us) this.samples.push(tracks);
    this.samples = this.samples.filter((one) => one.captured_us > tracks.published_us - SPAN_US);
    this.now = tracks?.published_us;
  }

  draw() {
    const pen = fresh(this.canvas), { clientWidth: width, clientHeight: height } = this.canvas;
    [["breathing", "#7cc4ff"], ["heartbeat", "#ff9c8a"]].forEach(([name, colour], row) => {
      const valid = this.samples.filter((one) => one.motion.valid);
      const ranges = [0, 1].map((axis) => valid.map((one) => one.motion[name][axis])).map((all) => [Math.min(...all), Math.max(...all)]);
      const axis = Number(ranges[1][1] - ranges[1][0] > ranges[0][1] - ranges[0][0]), [low, high] = ranges[axis];
      const place = (one) => [
        width * (1 - (this.now - one.captured_us) / SPAN_US),
        (height / 2) * (row + 0.5 + (0.8 * (one.motion[name][axis] - (low + high) / 2)) / Math.max(high - low, 4)),
      ];
      this.samples.forEach((one, index) => {
        const before = this.samples[index - 1];
        if (one.motion.valid && before?.motion.valid && one.captured_us - before.captured_us < 1.1e6) line(pen, [place(before), place(one)], colour);
      });
      const scale = valid.at(-1)?.mm_per_px;
      const size = valid.length ? `, ${((high - low) * (scale ?? 1)).toFixed(1)} ${scale ? "mm" : "px"}` : "";
      label(pen, name + size, 4, (row * height) / 2 + 13, colour);
    });
  }
}

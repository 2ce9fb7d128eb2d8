// The ICE fan in the mean heart, and the pose in words.
import { fresh, label, line, ring } from "./canvas.js";

const COLOURS = { left_atrium: "#d9777788", right_atrium: "#7d9fd155" };
const REASONS = {
  uncertain: "the pose is uncertain",
  unproven: "these weights know only simulation",
  no_fan: "no fan on the screen",
  not_ice: "the picture is not ICE",
  mirrored: "the picture is mirrored",
  colour: "colour Doppler is on",
  new_depth: "the depth has changed",
};
export const words = (name) => name.replaceAll("_", " ");

export class Atrium {
  turn = 2.6;
  tilt = 0.35;
  heart = { outlines: {}, landmarks: {}, views: {} };

  constructor(canvas) {
    this.canvas = canvas;
    fetch("atrium.json").then((reply) => reply.json()).then((heart) => (this.heart = heart));
    canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      this.turn += event.movementX / 80;
      this.tilt = Math.min(Math.max(this.tilt + event.movementY / 80, -1.5), 1.5);
    };
  }

  draw(pose) {
    const pen = fresh(this.canvas), { clientWidth: width, clientHeight: height } = this.canvas, scale = height / 140;
    const flat = ([x, y, z]) => {
      const [right, away] = [(x - 8) * Math.cos(this.turn) - (y - 12) * Math.sin(this.turn), (x - 8) * Math.sin(this.turn) + (y - 12) * Math.cos(this.turn)];
      return [width / 2 + right * scale, height / 2 - ((z + 8) * Math.cos(this.tilt) + away * Math.sin(this.tilt)) * scale];
    };
    for (const [name, rings] of Object.entries(this.heart.outlines)) for (const one of rings) line(pen, one.map(flat), COLOURS[name], 1, true);
    pen.font = "11px system-ui, sans-serif";
    for (const [name, place] of Object.entries(this.heart.landmarks)) {
      const [x, y] = flat(place), named = this.heart.views[pose?.guidance?.view] === name || (pose?.valid && pose.structures.includes(name));
      ring(pen, [x, y], 1.5, "#fff");
      if (named) label(pen, words(name), x + 5, y - 3);
    }
    if (!pose?.valid) return label(pen, "NO VALID POSE", 6, 15, "#ffc23d");
    const rows = pose.atrium_from_transducer.slice(0, 3), [apex, left, middle] = pose.fan_mm;
    const placed = (point) => flat(rows.map((row) => row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]));
    const between = (a, b) => Math.hypot(...a.map((value, axis) => value - b[axis]));
    const depth = between(apex, middle), half = 2 * Math.asin(between(left, middle) / depth / 2);
    const fan = (turn) => [placed([0, 0, 0]), ...Array.from({ length: 13 }, (_, k) => (k / 6 - 1) * half).map((angle) =>
      placed([-Math.sin(turn) * Math.cos(angle) * depth, Math.cos(turn) * Math.cos(angle) * depth, Math.sin(angle) * depth]))];
    line(pen, fan(0), "#50ff78", 1.5, true);
    pen.fillStyle = "#50ff7830";
    pen.fill();
    line(pen, [placed([0, 0, 0]), placed([0, 0, -30])], "#fff", 3);
    if (pose.guidance && !pose.guidance.arrived) line(pen, fan((pose.guidance.turn_deg * Math.PI) / 180), "#ff9cf5", 1, true);
    pen.setLineDash([3, 4]);
    for (const side of [-2, 2]) line(pen, fan((side * pose.angle_sigma_deg * Math.PI) / 180), "#50ff7880", 1, true);
    ring(pen, flat(apex), 2 * pose.position_sigma_mm * scale, "#50ff78", 1);
  }
}

export function describe(pose) {
  if (!pose) return "NOT VALID: no data";
  const learned = `Learned from ${words(pose.learned_from)}.`;
  if (!pose.valid) return `NOT VALID: ${{ held: "frozen", replay: "a stored loop" }[pose.source] ?? REASONS[pose.state] ?? words(pose.source)}. ${learned}`;
  return `Within ${Math.round(2 * pose.position_sigma_mm)} mm and ${Math.round(2 * pose.angle_sigma_deg)}°. Cuts: ${pose.structures.map(words).join(", ") || "nothing known"}. ${learned}`;
}

export function guide(way) {
  if (!way) return "";
  if (way.arrived) return `At ${words(way.view)}.`;
  const [across, along, advance] = way.shift_mm, moves = [
    [way.turn_deg, 5, "Turn ", "° clockwise", "° anticlockwise"],
    [advance, 3, "Move ", " mm in", " mm out"],
    [Math.hypot(across, along), 5, "Shift ", " mm sideways"],
    [Math.hypot(...way.bend_deg), 5, "Bend by ", "°"],
  ];
  return moves.filter(([size, least]) => Math.abs(size) >= least).map(([size, , verb, more, less]) => `${verb}${Math.round(Math.abs(size))}${size > 0 ? more : less}.`).join(" ");
}

// Fetches snapshots, shows them, and sends what the user does. Names only ever go in as text.
import { Atrium, describe, guide, words } from "./atrium.js";
import { HINTS, Marking } from "./marking.js";
import { Picture } from "./picture.js";
import { Traces } from "./traces.js";

const STATES = {
  live: ["● LIVE", ""],
  file: ["▤ FILE", ""],
  lost: ["? LOST", "? CATHETER LOST"],
  held: ["❚❚ HELD", "❚❚ HELD: not live"],
  replay: ["↺ REPLAY", "↺ REPLAY: not live"],
  frozen: ["✱ FROZEN", "✱ FROZEN by you: not live"],
  no_signal: ["✕ NO SIGNAL", "✕ NO SIGNAL"],
  no_data: ["✕ NO DATA", "✕ NO DATA"],
};
const $ = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const write = (id, text) => $(id).textContent !== text && ($(id).textContent = text);

let newest = {}, frozen = null, goodUntil = 0, expiry, noticeUntil = 0, pinned = Promise.resolve();
const current = () => (newest.review || performance.now() < goodUntil ? newest : { problem: newest.problem });
const shown = () => frozen ?? current();
const picture = new Picture($("picture")), traces = new Traces($("traces")), atrium = new Atrium($("atrium"));
const marking = new Marking(picture, {
  catheters: drawable,
  size: () => shown().tracks?.size ?? [0, 0],
  hold: () => newest.review || frozen || freeze(true),
  tip: (tip) => start({ name: nameToUse(), tip }),
  correct: ({ name, electrodes }) => start({ name, electrodes }),
  changed: render,
});

function drawable() {
  const { tracks, review } = shown();
  return (tracks?.catheters ?? []).filter((one) => one.valid || review || (frozen && one.state === "tracking"));
}

async function post(path, body) {
  let ok = false, text = "The viewer has stopped.";
  try {
    const reply = await fetch(path, { method: "POST", body: JSON.stringify(body) });
    [ok, { text }] = [reply.ok, await reply.json()];
  } catch {}
  noticeUntil = text ? performance.now() + 6000 : 0;
  $("hint").className = ok ? "" : "error";
  write("hint", text);
  return ok;
}

const command = (command, fields = {}) => post("command", { command, lane: $("lane").value, stream_id: shown().tracks?.stream_id || undefined, ...fields });

function nameToUse() {
  const taken = new Set(current().tracks?.catheters.map((one) => one.name));
  let number = 1;
  while (taken.has(`catheter ${number}`)) number++;
  return $("name").value.trim() || `catheter ${number}`;
}

async function start(catheter) {
  const frame = shown().tracks?.frame;
  await pinned;
  if (await command("start", { catheter, frame })) finish();
}

function finish() {
  [marking.points, frozen, $("name").value] = [[], null, ""];
  render();
}

function freeze(on) {
  frozen = on && current().tracks ? current() : null;
  marking.points = [];
  if (frozen) pinned = command("pin", { frame: frozen.tracks.frame });
  render();
}

async function done() {
  if (marking.tool === "electrodes") return start({ name: nameToUse(), electrodes: marking.points });
  const [x, y] = shown().tracks?.motion?.shift ?? [0, 0];
  const outline = { name: "outline", points: [...marking.points, marking.points[0]].map((point) => [point[0] - x, point[1] - y]) };
  if (await command("set_outlines", { outlines: [outline] })) finish();
}

function stateOf({ tracks, review }) {
  if (frozen) return "frozen";
  if (review) return "file";
  if (!tracks) return "no_data";
  const lost = tracks.catheters.some((one) => one.state === "lost") && !tracks.catheters.some((one) => one.valid);
  return tracks.source === "live" && lost ? "lost" : tracks.source;
}

/** Rebuilds an element only when what it shows has changed, so that a click on it is not lost. */
function refill(id, data, children) {
  if ($(id).dataset.shows === JSON.stringify(data)) return;
  $(id).dataset.shows = JSON.stringify(data);
  $(id).replaceChildren(...children(data));
}

function listCatheters(tracks) {
  const rows = (tracks?.catheters ?? []).map((one) => [one.name, one.valid, one.state === "tracking" && !one.valid ? "not live" : one.state, one.electrodes.length]);
  refill("catheters", rows.map(([name]) => name), (names) => names.length ? names.map((name) => make("li", {},
    make("span", {}, name, make("small", {})),
    make("button", { className: "live-only", onclick: () => command("set_reference", { name }) }, "Reference"),
    make("button", { onclick: () => command("drop", { name }) }, "Drop"))) : [make("li", {}, "None")]);
  rows.forEach(([, valid, state, count], index) => {
    const item = $("catheters").children[index];
    item.className = valid ? "" : "invalid";
    item.querySelector("small").textContent = valid ? `✓ ${count} electrodes` : `✕ ${state.toUpperCase()}`;
  });
}

function listHealth({ status, age_ms: age }) {
  const lane = status?.lanes[$("lane").value], rows = !status ? {} : {
    "Picture's age": age && `${age[0].toFixed(0)} ± ${age[1].toFixed(1)} ms`,
    "In the box": lane?.latency_ms != null && `${lane.latency_ms.toFixed(1)} ms, on ${status.backend}`,
    Pictures: lane && `${(1000 / lane.interval_ms).toFixed(1)} a second, ${lane.dropped + lane.skipped} dropped`,
    Heat: status.temperature_c != null && `${status.temperature_c.toFixed(0)} °C`,
    Recording: lane?.recording,
  };
  refill("health", Object.entries(rows).filter(([, text]) => text), (all) => all.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
  if (status) $("lane").hidden = !status.lanes.b;
}

function showIce({ pose, status }) {
  if (status) $("ice").hidden = !status.lanes.ice;
  if ($("ice").hidden) return;
  atrium.draw(pose);
  write("pose", describe(pose));
  write("guidance", guide(pose?.guidance));
  if (pose) refill("view", pose.views, (views) => [new Option("No guidance", ""), ...views.map((view) => new Option(words(view), view))]);
  if (pose?.guidance && document.activeElement !== $("view")) $("view").value = pose.guidance.view;
  $("bookmark").disabled = !pose?.valid;
}

function render() {
  const now = current(), { tracks, preview, image, review } = shown(), state = stateOf(now), motion = tracks?.motion;
  const catheters = drawable().map((one) => (one.name === marking.dragged?.name ? marking.dragged : one));
  Object.assign(document.body.dataset, { state, drawn: catheters.length });
  document.body.classList.toggle("review", Boolean(review));
  write("state", STATES[state][0]);
  const lost = state === "live" ? tracks.catheters.filter((one) => one.state === "lost").map((one) => one.name) : [];
  write("banner", lost.length ? `? LOST: ${lost.join(", ")}` : STATES[state][1]);
  const aside = preview?.setup ? "Set-up mode: the whole screen is shown." : tracks && !preview ? "No picture: run the service with --preview." : "";
  write("why", now.problem ?? now.status?.lanes[$("lane").value]?.fault ?? aside);
  picture.draw({
    image, catheters, marks: marking,
    box: preview?.box ?? (tracks?.size[0] ? [0, 0, ...tracks.size] : null),
    dimmed: ["held", "replay", "no_signal"].includes(state),
    outlines: motion?.valid ? motion.outlines : [],
  });
  listCatheters(now.tracks);
  listHealth(now);
  showIce(now);
  traces.draw();
  const live = now.tracks?.motion;
  write("motion", !live ? "No reference is set." : live.displaced ? `DISPLACED: set a new reference on ${live.catheter}.` : `${live.valid ? "Following" : "NOT VALID:"} ${live.catheter}`);
  if (review) write("place", `${review.file}, picture ${review.index + 1}${review.last ? " (the last)" : ""}. Unsaved pictures: ${review.unsaved}.`);
  for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === marking.tool;
  $("freeze").ariaPressed = Boolean(frozen);
  $("done").hidden = marking.points.length < 2;
  $("undo").hidden = !({ pane: marking.pane, mask: marking.masks[0] }[marking.tool] ?? marking.points[0]);
  $("profile").hidden = !marking.boxes.length;
  const toml = `[${$("lane").value === "a" ? "xray" : "xray_b"}]\n${marking.pane ? `pane = ${JSON.stringify(marking.pane)}\n` : ""}masks = ${JSON.stringify(marking.masks)}\n`;
  if ($("toml").value !== toml) $("toml").value = toml;
  if (performance.now() > noticeUntil) ($("hint").className = ""), write("hint", HINTS[marking.tool]);
}

async function follow() {
  for (;;) {
    try {
      const asked = performance.now(), have = newest.preview?.captured_us ?? "";
      const snapshot = await (await fetch(`snapshot?lane=${$("lane").value}&have=${have}`, { signal: AbortSignal.timeout(20000) })).json();
      if (snapshot.preview?.jpeg) await (snapshot.image = make("img", { src: `data:image/jpeg;base64,${snapshot.preview.jpeg}` })).decode();
      else if (snapshot.preview) snapshot.image = newest.image;
      // Counted from the asking, so that a snapshot that was held up on its way is not drawn.
      [newest, goodUntil] = [snapshot, asked + snapshot.good_ms];
      traces.add(snapshot.tracks);
      clearTimeout(expiry);
      expiry = setTimeout(render, goodUntil - performance.now() + 2);
      render();
      if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    } catch {
      newest = { problem: "The viewer has stopped: start cathedge view again." };
      render();
      await new Promise((resume) => setTimeout(resume, 500));
    }
  }
}

const step = (by) => ((marking.points = []), post("step", by));
const on = (id, act) => ($(id).onclick = () => (act(), render()));
for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => (([marking.tool, marking.points] = [button.dataset.tool, []]), render());
for (const button of document.querySelectorAll("[data-step]")) button.onclick = () => step(Number(button.dataset.step));
on("freeze", () => freeze(!frozen));
on("done", done);
on("undo", () => marking.undo());
on("in", () => picture.zoomBy(1.5));
on("out", () => picture.zoomBy(1 / 1.5));
on("fit", () => picture.fit());
on("save", () => post("save", null));
on("end", async () => confirm("End the case, and forget its catheters, reference and bookmarks?") && (await command("end_case")) && finish());
on("bookmark", () => command("bookmark", { name: $("name").value.trim() || `bookmark ${current().pose.views.length - Object.keys(atrium.heart.views).length + 1}` }));
$("view").onchange = () => command("guide", { view: $("view").value || null });
$("lane").onchange = finish;
document.onkeydown = (event) => {
  if (event.target.matches("input, textarea, select")) return;
  if (event.key === "Escape") finish();
  if (event.key === " " && !newest.review && !event.target.matches("button")) freeze(!frozen);
  if (event.key.match(/^Arrow(Left|Right)$/) && newest.review) step(event.key === "ArrowLeft" ? -1 : 1);
};
document.addEventListener("visibilitychange", () => (newest.review || (goodUntil = 0), render()));
onbeforeunload = (event) => newest.review?.unsaved && event.preventDefault();
onresize = render;
render();
follow();

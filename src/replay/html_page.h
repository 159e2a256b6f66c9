// The parts of the HTML report that are the same for every run.
#pragma once

#include <string_view>

namespace eagervm::replay {

// The colours stay apart for the colour-blind.
inline constexpr std::string_view kPageHead = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root {
  --device: #6baed6; --communication: #5fc4a0; --input: #d98bc3; --host: #f2b880;
  --waiting: #b8bcc4; --label: #e3e7ec;
}
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 1200px; margin: 24px auto; padding: 0 16px; }
h1 { font-size: 26px; margin: 0 0 14px; }
h2 { font-size: 18px; margin: 28px 0 8px; }
.source, th { color: #59636e; font-weight: normal; margin: 4px 0; overflow-wrap: anywhere; }
.warning { background: #fff8c5; padding: 6px 10px; border-radius: 4px; overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: 3px 20px 3px 0; border-bottom: 1px solid #e4e8ec; }
:is(th, td):is(:nth-child(2), :nth-child(3)) { text-align: right; white-space: nowrap; }
td:last-child, #whatifs td:first-child { overflow-wrap: anywhere; }
#path td:first-child { white-space: nowrap; }
#ranks .bar { width: 40vw; max-width: 500px; height: 14px; margin: 0; }
.scroll { max-height: 330px; overflow-y: auto; }
.bar { display: flex; height: 26px; margin-bottom: 8px; border-radius: 4px; overflow: hidden; }
i { display: inline-block; width: 11px; height: 11px; margin-right: 7px; border-radius: 2px; }
.device { background: var(--device); }
.communication { background: var(--communication); }
.input { background: var(--input); }
.host { background: var(--host); }
.waiting { background: var(--waiting); }
button { font: inherit; min-width: 34px; }
#frame { max-height: 620px; overflow-y: auto; border: 1px solid #d0d7de; border-radius: 4px; }
canvas { display: block; width: 100%; }
#axis { position: sticky; top: 0; }
#timeline { cursor: grab; touch-action: pan-y; }
#hover { min-height: 3em; margin: 6px 0; overflow-wrap: anywhere; }
</style>
)html";

inline constexpr std::string_view kPageTimeline = R"html(<h2>Timeline</h2>
<p><button id="in" aria-label="Zoom in">+</button> <button id="out" aria-label="Zoom out">-</button>
<button id="reset">Reset</button> <span id="range"></span></p>
<div id="frame"><canvas id="axis"></canvas><canvas id="timeline" tabindex="0"></canvas></div>
<p id="hover" class="source">Scroll over the slices to zoom, drag to move, and point at one for its
name. The keys W, S, A and D work too. A red line marks the critical path.</p>
)html";

// Names reach the page only through fillText and textContent.
inline constexpr std::string_view kPageScript = R"html(<script>
"use strict";
const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const style = getComputedStyle(document.documentElement);
const colours = ["device", "communication", "input", "host", "waiting", "label"]
    .map(name => style.getPropertyValue("--" + name));
const LEFT = 190, ROW = 17, GAP = 7, AXIS = 22, MAX_DEPTH = 8;

// A slice goes into the first row of its track that is free, which shows how slices nest. A start
// and a length are each rounded, so neighbours may overlap by a nanosecond.
const rows = [];
let height = GAP, first = 0, last = data.observed;
for (const track of data.tracks) {
  const own = [];
  for (let i = 0; i < track.slices.length; i += 5) {
    const [start, length, name, colour, critical] = track.slices.slice(i, i + 5);
    let depth = own.findIndex(row => row.end <= start + 0.0015);
    if (depth < 0 && own.length === MAX_DEPTH) continue;
    if (depth < 0) depth = own.push({slices: [], y: height + ROW * own.length}) - 1;
    own[depth].end = start + length;
    own[depth].slices.push({start, end: start + length, name, colour, critical});
    first = Math.min(first, start);
    last = Math.max(last, start + length);
  }
  track.y = height;
  height += ROW * own.length + GAP;
  rows.push(...own);
}

let from = 0, span = Math.max(data.observed, 0.001);
const canvas = $("timeline");
const plotWidth = () => Math.max(canvas.clientWidth - LEFT - 8, 1);
const pixelOf = time => LEFT + (time - from) / span * plotWidth();
const timeAt = x => from + (x - LEFT) / plotWidth() * span;

function timeText(us, digits = 4) {
  const [size, unit] = Math.abs(us) >= 1e6 ? [1e6, "s"] : Math.abs(us) >= 1e3 ? [1e3, "ms"] : [1, "us"];
  return Number((us / size).toPrecision(digits)) + " " + unit;
}

// The index of the row's first slice that ends at `time` or later.
function firstEndingAfter(row, time) {
  let low = 0, high = row.slices.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.slices[middle].end < time) low = middle + 1; else high = middle;
  }
  return low;
}

function clear(target, pixels) {
  target.style.height = pixels + "px";
  // Browsers refuse a canvas that is much taller than this.
  const ratio = Math.min(devicePixelRatio, 30000 / pixels);
  target.width = target.clientWidth * ratio;
  target.height = pixels * ratio;
  const pen = target.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = "11px system-ui, sans-serif";
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, target.clientWidth, pixels);
  return pen;
}

function write(pen, text, x, y, room) {
  const letters = Math.floor(room / 6.5);
  pen.fillStyle = "#1f2328";
  pen.fillText(text.length > letters ? text.slice(0, letters - 1) + "\u2026" : text, x, y, room);
}

function drawRow(pen, row, width) {
  let painted = -1;
  for (let i = firstEndingAfter(row, from); i < row.slices.length; ++i) {
    const slice = row.slices[i];
    if (slice.start > from + span) break;
    const left = LEFT + Math.max(slice.start - from, 0) / span * width;
    const right = LEFT + Math.min(slice.end - from, span) / span * width;
    if (right < painted) continue;
    const size = Math.max(right - left - (right - left > 4 ? 1 : 0), 0.5);
    painted = left + size;
    pen.fillStyle = colours[slice.colour];
    pen.fillRect(left, row.y, size, ROW - 1);
    pen.fillStyle = "#c62828";
    if (slice.critical) pen.fillRect(left, row.y + ROW - 3, size, 2);
    if (size > 30) write(pen, data.names[slice.name], left + 3, row.y + 11, size - 5);
  }
}

function draw() {
  const pen = clear(canvas, height), axis = clear($("axis"), AXIS), width = plotWidth();
  const least = span * 110 / width, power = 10 ** Math.floor(Math.log10(least));
  const tick = power * [1, 2, 5, 10].find(factor => factor * power >= least);
  for (let i = 0, base = Math.ceil(from / tick); i < 100 && (base + i) * tick <= from + span; ++i) {
    const x = pixelOf((base + i) * tick);
    pen.fillStyle = axis.fillStyle = "#e4e8ec";
    pen.fillRect(x, 0, 1, height);
    axis.fillRect(x, 0, 1, AXIS);
    if (x < LEFT + width - 50) write(axis, timeText((base + i) * tick, 10), x + 4, 15, 105);
  }
  for (const track of data.tracks) {
    pen.fillStyle = "#e4e8ec";
    pen.fillRect(0, track.y - GAP / 2 - 1, LEFT + width, 1);
    write(pen, track.name, 6, track.y + 12, LEFT - 10);
  }
  for (const row of rows) drawRow(pen, row, width);
  $("range").textContent = timeText(span) + " from " + timeText(from);
}

function show(start, length) {
  span = length;
  from = Math.max(first, Math.min(start, last - span));
  draw();
}

function zoom(factor, time = from + span / 2) {
  const length = Math.max(0.1, Math.min(span * factor, last - first));
  show(time - (time - from) * length / span, length);
}

$("in").onclick = () => zoom(0.5);
$("out").onclick = () => zoom(2);
$("reset").onclick = () => show(0, Math.max(data.observed, 0.001));
canvas.addEventListener("wheel", event => {
  const x = event.clientX - canvas.getBoundingClientRect().left;
  if (x < LEFT) return;
  event.preventDefault();
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(from + event.deltaX / plotWidth() * span, span);
  else zoom(Math.exp(Math.max(-0.5, Math.min(event.deltaY / (event.deltaMode ? 10 : 300), 0.5))), timeAt(x));
}, {passive: false});
canvas.onkeydown = event => {
  if (event.key === "w" || event.key === "s") zoom(event.key === "w" ? 0.7 : 1 / 0.7);
  if (event.key === "a" || event.key === "d") show(from + (event.key === "a" ? -0.2 : 0.2) * span, span);
};
canvas.onpointermove = event => {
  if (event.buttons & 1) return show(from - event.movementX / plotWidth() * span, span);
  const box = canvas.getBoundingClientRect(), x = event.clientX - box.left, y = event.clientY - box.top;
  const row = rows.find(each => y >= each.y && y < each.y + ROW);
  const slice = x >= LEFT && row && row.slices[firstEndingAfter(row, timeAt(x - 1))];
  if (!slice || slice.start > timeAt(x + 1)) return;
  $("hover").textContent = timeText(slice.end - slice.start) + " from " + timeText(slice.start, 7) +
      (slice.critical ? ", on the critical path: " : ": ") + data.names[slice.name];
};
onresize = draw;
draw();
</script>
</body>
</html>
)html";

}  // namespace eagervm::replay

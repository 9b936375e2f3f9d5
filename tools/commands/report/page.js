"use strict";
// Every name reaches the page through textContent or a canvas. Times are nanoseconds since the first push.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const colour = (name) => `var(--${name})`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The number of leading elements of an ascending list that are not above `value`. */
function countUpTo(list, value) {
  let low = 0;
  for (let high = list.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (list[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

// ---- Words

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= step;
  return `${value.toFixed(unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${units[unit]}`;
}
const timeText = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const sizeText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const grouped = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (fraction) => `${(100 * fraction).toFixed(0)}%`;
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** An instant, with enough digits to tell it from one that is `step` away. */
function instantText(ns, step) {
  const power = clamp(Math.floor(Math.log10(Math.max(ns, step)) / 3), 0, 3);
  const decimals = clamp(3 * power - Math.floor(Math.log10(step)), 0, 9);
  return ns === 0 ? "0" : `${(ns / 1000 ** power).toFixed(decimals)} ${["ns", "µs", "ms", "s"][power]}`;
}

// ---- The data, in the order in which page.cpp writes it

const ROLE = { worker: 1, host: 3, live: 6, budget: 7, pool: 8 };
const FLAG = { status: 3, hold: 12, critical: 16, onCore: 32, unusual: 64 };
const STATUS = ["ok", "failed", "skipped", "had not ended"];
const MODE = ["read", "write", "overwrite", "commute"];
const SPAN = { wait: 9, throttle: 10, memory: 11, copy: 12, loop: 15, resumed: 18 };
const COLOURED_KINDS = 8;

function decode(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  let at = 0;
  const number = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  const optional = () => number() - 1;
  const signed = () => {
    const value = number();
    return value % 2 ? (1 - value) / 2 : value / 2;
  };
  const text = () => {
    const size = number();
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes.subarray(at, (at += size)));
  };
  const lines = () => text().split("\n").slice(0, -1);
  const columns = (Type, size, names) => Object.fromEntries(names.split(" ").map((name) => [name, new Type(size)]));

  const data = JSON.parse(text());
  for (const list of ["names", "locations", "variables", "texts", "resources"]) data[list] = lines();
  const sites = columns(Int32Array, data.names.length, "location kind");
  for (let i = 0; i < data.names.length; i++) {
    sites.location[i] = number();
    sites.kind[i] = number();
  }

  const count = data.report.ops;
  const ops = {
    count,
    flags: new Uint8Array(count),
    ...columns(Float64Array, count, "push ready start stop tail end cost"),
    ...columns(Int32Array, count, "site track pusher stream error resource"),
    ...columns(Uint32Array, count + 1, "firstUse firstEdge"),
  };
  const uses = new Uint32Array(number());
  const edges = columns(Int32Array, data.report.edges, "from variable");
  for (let i = 0, start = 0, use = 0, edge = 0; i < count; i++) {
    ops.flags[i] = number();
    ops.start[i] = start += signed();
    ops.stop[i] = start + number();
    ops.ready[i] = start - number();
    ops.push[i] = ops.ready[i] - number();
    ops.site[i] = number();
    ops.track[i] = number();
    ops.pusher[i] = optional();
    const unusual = ops.flags[i] & FLAG.unusual;
    ops.cost[i] = unusual ? number() : ops.stop[i] - start;
    ops.tail[i] = unusual ? start + number() : ops.stop[i];
    ops.end[i] = unusual ? start + number() : ops.stop[i];
    ops.stream[i] = unusual ? optional() : -1;
    ops.error[i] = unusual ? optional() : -1;
    ops.resource[i] = unusual ? optional() : -1;
    for (let left = number(); left > 0; left--) uses[use++] = number();
    for (let left = number(); left > 0; left--, edge++) {
      edges.from[edge] = i - number();
      edges.variable[edge] = optional();
    }
    ops.firstUse[i + 1] = use;
    ops.firstEdge[i + 1] = edge;
  }

  const spanCount = number();
  const spans = { count: spanCount, ...columns(Float64Array, spanCount, "start end track kind subject size") };
  for (let i = 0, start = 0; i < spanCount; i++) {
    spans.start[i] = start += signed();
    spans.end[i] = start + number();
    spans.track[i] = number();
    spans.kind[i] = number();
    spans.subject[i] = optional();
    spans.size[i] = number();
  }
  for (const track of data.tracks) {
    const samples = (track.samples = columns(Float64Array, number(), "times values"));
    for (let i = 0, time = 0; i < samples.times.length; i++) {
      samples.times[i] = time += signed();
      samples.values[i] = number();
    }
  }
  const running = columns(Float64Array, number(), "times values");
  for (let i = 0, time = 0, level = 0; i < running.times.length; i++) {
    const value = number();
    running.times[i] = time += Math.floor(value / 2);
    running.values[i] = level += value % 2 ? 1 : -1;
  }
  return { ...data, sites, ops, uses, edges, spans, running };
}

const data = decode(byId("data").textContent);
byId("data").remove();
const { report, ops, spans, edges, tracks } = data;
const makespan = Math.max(1, Math.round(report.makespan_seconds * 1e9));

const nameOf = (op) => data.names[ops.site[op]];
const locationOf = (op) => data.locations[data.sites.location[ops.site[op]]];
const kindOf = (op) => data.sites.kind[ops.site[op]];
const kindColour = (kind) => `kind${Math.min(kind, COLOURED_KINDS)}`;
const isCritical = (op) => (ops.flags[op] & FLAG.critical) !== 0;
const statusOf = (op) => ops.flags[op] & FLAG.status;
const usesOf = (op) => data.uses.subarray(ops.firstUse[op], ops.firstUse[op + 1]);
const labelled = (track, text) => (track.label ? `${track.label}: ${text}` : text);
const trackName = (index) => labelled(tracks[index], tracks[index].name || `track ${index}`);

function spanText(span) {
  const subject = spans.subject[span];
  switch (spans.kind[span]) {
    case SPAN.wait:
      return subject < 0 ? "wait for all" : `wait for ${data.variables[subject]}`;
    case SPAN.throttle:
      return "back-pressure";
    case SPAN.memory:
      return "wait for memory";
    case SPAN.loop:
      return `loop of ${subject < 0 ? "an operation" : nameOf(subject)}`;
    case SPAN.resumed:
      return "a coroutine";
    default:
      return `copy ${subject < 0 ? "" : data.texts[subject]} (${sizeText(spans.size[span])})`;
  }
}

// ---- Rows. An item is an operation, or ~span. Those of one row do not overlap, so a pixel costs one search.

class Row {
  constructor(label) {
    Object.assign(this, { label, items: [], starts: [], ends: [] });
  }

  add(item, start, end) {
    this.items.push(item);
    this.starts.push(start);
    this.ends.push(end);
  }

  seal() {
    this.items = Int32Array.from(this.items);
    this.starts = Float64Array.from(this.starts);
    this.ends = Float64Array.from(this.ends);
    this.busyBefore = new Float64Array(this.items.length + 1);
    this.items.forEach((_, i) => (this.busyBefore[i + 1] = this.busyBefore[i] + this.ends[i] - this.starts[i]));
    this.critical = this.placesOf(isCritical);
    this.failed = this.placesOf((op) => statusOf(op) === 1);
    return this;
  }

  placesOf(test) {
    const places = [];
    this.items.forEach((item, place) => item >= 0 && test(item) && places.push(place));
    return Int32Array.from(places);
  }

  /** The place of the item at `time`, or of the nearest within `slack`; else -1. */
  find(time, slack) {
    const next = countUpTo(this.starts, time);
    const behind = next > 0 ? time - this.ends[next - 1] : Infinity;
    const ahead = next < this.starts.length ? this.starts[next] - time : Infinity;
    return Math.min(behind, ahead) > slack ? -1 : behind <= ahead ? next - 1 : next;
  }
}

/** The rows of one thread or stream. What overlaps goes one row down; what fits in none is left out. */
class Stack {
  constructor(label, depth) {
    Object.assign(this, { depth, rows: [new Row(label)] });
  }

  add(item, start, end) {
    for (let level = 0; level < this.depth; level++) {
      const row = (this.rows[level] ??= new Row(""));
      if (row.ends.length === 0 || row.ends[row.ends.length - 1] <= start) {
        row.add(item, start, end);
        return row;
      }
    }
    return null;
  }
}

function buildRows() {
  const stacks = tracks.map((_, index) => new Stack(trackName(index), 8));
  const pending = report.processes.map(() => null);
  const homes = new Array(ops.count).fill(null);
  const inOrder = (list, times) =>
    list.every((op, i) => i === 0 || times[list[i - 1]] <= times[op]) ? list : list.sort((a, b) => times[a] - times[b]);
  const all = new Int32Array(ops.count).map((_, op) => op);

  let span = 0;
  const addSpansBefore = (time) => {
    for (; span < spans.count && spans.start[span] < time; span++) {
      const isStretch = spans.kind[span] === SPAN.resumed && spans.subject[span] >= 0;
      stacks[spans.track[span]].add(isStretch ? spans.subject[span] : ~span, spans.start[span], spans.end[span]);
    }
  };
  const path = new Row("critical path");
  const enclosing = []; // Bodies that outlast the next on the path: they pushed it, or wait for it.
  const addToPath = (op, end) => {
    const start = Math.max(ops.stream[op] >= 0 ? ops.tail[op] : ops.start[op], path.ends[path.ends.length - 1] ?? 0);
    path.add(op, start, Math.max(start, end));
  };
  const workEnd = (op) => (ops.stream[op] < 0 && ops.tail[op] === ops.end[op] ? ops.end[op] : ops.stop[op]);
  const fillPathUpTo = (start, end) => {
    while (enclosing.length && workEnd(enclosing[enclosing.length - 1]) < end) {
      const op = enclosing.pop();
      addToPath(op, ops.end[op]);
    }
    if (enclosing.length) addToPath(enclosing[enclosing.length - 1], start);
  };
  for (const op of all) {
    if (!isCritical(op)) continue;
    fillPathUpTo(ops.start[op], ops.end[op]);
    enclosing.push(op);
  }
  fillPathUpTo(Infinity, Infinity);
  for (const op of inOrder(all, ops.start)) {
    addSpansBefore(ops.start[op]);
    homes[op] = stacks[ops.track[op]].add(op, ops.start[op], ops.stop[op]);
    if (ops.end[op] > ops.stop[op] && ops.stream[op] < 0) {
      const track = tracks[ops.track[op]];
      const stack = (pending[track.process] ??= new Stack(labelled(track, "pending"), 4));
      const row = stack.add(op, ops.stop[op], ops.end[op]);
      if (row && ops.end[op] - ops.stop[op] > ops.stop[op] - ops.start[op]) homes[op] = Object.assign(row, { pending: true });
    }
  }
  addSpansBefore(Infinity);
  const kernels = new Map();
  for (const op of inOrder(all.filter((each) => ops.stream[each] >= 0), ops.tail)) {
    if (!kernels.has(ops.stream[op])) kernels.set(ops.stream[op], new Stack(trackName(ops.stream[op]), 4));
    homes[op] = kernels.get(ops.stream[op]).add(op, ops.tail[op], ops.end[op]) ?? homes[op];
  }

  const pushes = tracks.map(() => []);
  for (let op = 0; op < ops.count; op++) {
    if (ops.pusher[op] >= 0 && tracks[ops.pusher[op]].role === ROLE.host) pushes[ops.pusher[op]].push(ops.push[op]);
  }
  const rank = (track) => report.processes[track.process].rank ?? track.process;
  const place = (track) => (track.role === ROLE.host ? 0 : track.role);
  const order = [...tracks.keys()].sort((i, j) => {
    const [a, b] = [tracks[i], tracks[j]];
    return rank(a) - rank(b) || a.process - b.process || place(a) - place(b) || a.device - b.device || a.index - b.index;
  });
  const rows = [path];
  order.forEach((index, at) => {
    const { process, role } = tracks[index];
    const own = stacks[index].rows;
    if (pushes[index].length) {
      own[0].pushes = Float64Array.from(pushes[index]).sort();
      own[0].label = own[0].label.replace(/thread (?=\d+$)/, "pusher ");
    }
    if (own[0].items.length || own[0].pushes || role === ROLE.worker) rows.push(...own);
    rows.push(...(kernels.get(index)?.rows ?? []));
    if (tracks[order[at + 1]]?.process !== process) rows.push(...(pending[process]?.rows ?? []));
  });
  return { rows: rows.map((row) => row.seal()), homes };
}

const { rows, homes } = buildRows();

// ---- Charts

/** A level that steps at ascending times. */
class Series {
  constructor({ times, values }) {
    Object.assign(this, { times, values, areas: new Float64Array(times.length), peak: 0 });
    for (let i = 0; i < times.length; i++) {
      if (i > 0) this.areas[i] = this.areas[i - 1] + values[i - 1] * (times[i] - times[i - 1]);
      this.peak = Math.max(this.peak, values[i]);
    }
  }

  static ofIntervals(starts, ends) {
    const times = new Float64Array(2 * starts.length);
    const values = new Float64Array(times.length);
    for (let up = 0, down = 0; down < ends.length; ) {
      const at = up + down;
      times[at] = up < starts.length && starts[up] <= ends[down] ? starts[up++] : ends[down++];
      values[at] = up - down;
    }
    return new Series({ times, values });
  }

  mean(from, to) {
    const areaAt = (time) => {
      const i = countUpTo(this.times, time) - 1;
      return i < 0 ? 0 : this.areas[i] + this.values[i] * (time - this.times[i]);
    };
    return (areaAt(to) - areaAt(from)) / (to - from);
  }

  most(from, to) {
    let most = 0;
    const last = countUpTo(this.times, to);
    for (let i = Math.max(0, countUpTo(this.times, from) - 1); i < last; i++) most = Math.max(most, this.values[i]);
    return most;
  }
}

const running = new Series(data.running);

function buildCharts() {
  const queued = Series.ofIntervals(ops.ready.slice().sort(), ops.start.slice().sort());
  const number = (value) => (value < 100 ? String(Number(value.toFixed(1))) : grouped(Math.round(value)));
  const charts = [
    { label: "running", height: 54, series: running, fill: "accent", line: report.cores, text: number,
      lineText: counted(report.cores, "core") },
    { label: "ready to run", height: 38, series: queued, fill: "queued", text: number },
  ];
  for (const track of tracks.filter((each) => each.role === ROLE.live && each.samples.times.length)) {
    const beside = (role) => {
      const other = tracks.find((t) => t.role === role && t.process === track.process && t.device === track.device);
      return other && new Series(other.samples);
    };
    const device = track.device === 0 ? "" : track.device < 32 ? ` ${track.device}` : ` cuda:${track.device - 32}`;
    const line = beside(ROLE.budget)?.peak;
    charts.push({ label: labelled(track, `memory${device}`), height: 54, series: new Series(track.samples), peaks: true,
                  behind: beside(ROLE.pool), fill: "memory", text: sizeText, line, lineText: `budget ${sizeText(line ?? 0)}` });
  }
  for (const chart of charts) {
    const peak = Math.max(chart.series.peak, chart.behind?.peak ?? 0, 1);
    if (chart.peaks && chart.line > 4 * peak) chart.line = 0; // It would flatten the rest.
    chart.scale = Math.max(peak, chart.line ?? 0);
  }
  return charts;
}

const charts = buildCharts();

// ---- Drawing

const AXIS = 22;
const OVERVIEW = 26;
const timeline = byId("timeline");
const overview = byId("overview");
const view = { from: 0, to: makespan };
const state = { selected: -1, links: [], matches: null, match: -1, filter: null, band: null, pointer: null };
const palette = new Map();
let width = 0;
let gutter = 0;
let height = 0;
let drawRequested = false;

const plotWidth = () => Math.max(1, width - gutter);
const pixelTime = () => (view.to - view.from) / plotWidth();
const xOf = (time) => gutter + (time - view.from) / pixelTime();
const timeOf = (x) => view.from + (x - gutter) * pixelTime();

function paint(name) {
  if (!palette.has(name)) palette.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  return palette.get(name);
}

function layOut() {
  width = timeline.clientWidth;
  gutter = Math.round(Math.min(width / 4, report.processes.length > 1 ? 170 : 110));
  const rowHeight = clamp(Math.floor(520 / rows.length), 4, 24);
  height = AXIS;
  for (const row of rows) {
    Object.assign(row, { top: height, height: row === rows[0] ? 24 : rowHeight });
    height += row.height + (row === rows[0] ? 5 : 0);
  }
  for (const chart of charts) {
    chart.top = height + 8;
    height = chart.top + chart.height;
  }
  const scale = Math.min(devicePixelRatio, 16000 / height); // Browsers refuse a taller canvas.
  for (const [canvas, size] of [[timeline, height + 1], [overview, OVERVIEW]]) {
    canvas.style.height = `${size}px`;
    canvas.width = Math.round(width * scale);
    canvas.height = Math.round(size * scale);
    canvas.getContext("2d").scale(scale, scale);
  }
  draw();
}

function fill(pen, name, alpha, ...rectangle) {
  pen.fillStyle = paint(name);
  pen.globalAlpha = alpha;
  pen.fillRect(...rectangle);
  pen.globalAlpha = 1;
}

function write(pen, name, text, x, y, room = Infinity) {
  let shown = text.slice(0, Math.ceil(room / 4));
  const fits = Math.floor((shown.length * room) / pen.measureText(shown).width);
  if (fits < text.length) shown = fits > 5 ? `${text.slice(0, Math.min(fits, shown.length) - 2)}…` : "";
  pen.fillStyle = paint(name);
  pen.fillText(shown, x, y);
}

function drawAxis(pen) {
  const least = Math.max(1, 110 * pixelTime());
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
    const x = Math.round(xOf(tick * step));
    const text = instantText(tick * step, step);
    fill(pen, "line", 1, x, 5, 1, height - 5);
    if (x + 4 + pen.measureText(text).width < width) write(pen, "muted", text, x + 4, AXIS / 2 + 1);
  }
}

/** The first of the ascending `places` from `first` up to `last`, or -1. */
function firstBetween(places, first, last) {
  const place = places[countUpTo(places, first - 1)];
  return place < last ? place : -1;
}

function itemColour(item) {
  if (item >= 0) return statusOf(item) === 2 ? "wait" : kindColour(kindOf(item));
  if (spans.kind[~item] === SPAN.loop) {
    return kindColour(spans.subject[~item] < 0 ? COLOURED_KINDS : kindOf(spans.subject[~item]));
  }
  return spans.kind[~item] === SPAN.copy ? "memory" : "wait";
}

function drawRow(pen, row) {
  const { starts, ends, items } = row;
  const gap = row.height > 10 ? 2 : 1;
  const [top, size] = [row.top + gap, row.height - gap - (gap >> 1)];
  for (let first = countUpTo(ends, view.from - 1); first < items.length && starts[first] <= view.to; ) {
    let left = Math.max(gutter, xOf(starts[first]));
    let length = Math.min(width, xOf(ends[first])) - left;
    let last = first + 1;
    let shown = first;
    let alpha = 1;
    if (length < 1) {
      // All that start in this pixel are drawn as one, and fainter the less of it they fill.
      left = Math.floor(left);
      length = 1;
      last = Math.max(last, countUpTo(starts, timeOf(left + 1)));
      if (last - 1 > first && ends[last - 1] - starts[last - 1] >= pixelTime()) last--;
      const busy = row.busyBefore[last] - row.busyBefore[first];
      shown = clamp(countUpTo(row.busyBefore, row.busyBefore[first] + busy / 2) - 1, first, last - 1);
      alpha = 0.4 + 0.6 * Math.min(1, busy / pixelTime());
    } else if (length > 4) {
      length--;
    }
    if (state.matches) {
      const match = firstBetween(row.matches, first, last);
      [shown, alpha] = match >= 0 ? [match, 1] : [shown, 0.16];
    }
    const item = items[shown];
    const failed = firstBetween(row.failed, first, last) >= 0;
    const name = failed ? "critical" : itemColour(item);
    fill(pen, name, item < 0 ? alpha * 0.55 : alpha, left, top, length, size);
    if (firstBetween(row.critical, first, last) >= 0) {
      const thickness = Math.min(3, size / 2);
      fill(pen, "critical", Math.max(alpha, 0.3), left, top + size - thickness, length, thickness);
    }
    if (length > 28 && size > 12) {
      pen.globalAlpha = alpha < 1 ? 0.5 : 1;
      const ink = name === "wait" || item < 0 || alpha < 1 ? "text" : "on-kind";
      write(pen, ink, item < 0 ? spanText(~item) : nameOf(item), left + 4, top + size / 2, length - 7);
      pen.globalAlpha = 1;
    }
    first = last;
  }
  for (let push = row.pushes && countUpTo(row.pushes, view.from - 1); row.pushes?.[push] <= view.to; ) {
    const x = Math.floor(xOf(row.pushes[push]));
    fill(pen, "text", 0.6, x, top + size / 4, 1, size / 2);
    push = Math.max(push + 1, countUpTo(row.pushes, timeOf(x + 1)));
  }
}

/** Fills below `level(from, to)`, a fraction of the height, pixel by pixel. */
function drawArea(pen, name, alpha, top, size, timeAt, level) {
  pen.beginPath();
  pen.moveTo(gutter, top + size);
  for (let x = gutter; x < width; x++) {
    const y = top + size * (1 - clamp(level(timeAt(x), timeAt(x + 1)), 0, 1));
    pen.lineTo(x, y);
    pen.lineTo(x + 1, y);
  }
  pen.lineTo(width, top + size);
  pen.fillStyle = paint(name);
  pen.globalAlpha = alpha;
  pen.fill();
  pen.globalAlpha = 1;
}

const levelOf = (chart, series, from, to) => (chart.peaks ? series.most(from, to) : series.mean(from, to));

function drawChart(pen, chart) {
  for (const [series, alpha] of [[chart.behind, 0.2], [chart.series, 0.65]]) {
    const level = (from, to) => levelOf(chart, series, from, to) / chart.scale;
    if (series) drawArea(pen, chart.fill, alpha, chart.top, chart.height, timeOf, level);
  }
  fill(pen, "line", 1, 0, chart.top + chart.height, width, 1);
  write(pen, "text", chart.label, 0, chart.top + 8, gutter - 6);
  const note = chart.line ? `┄ ${chart.lineText}` : `peak ${chart.text(chart.series.peak)}`;
  write(pen, "muted", note, 0, chart.top + 23, gutter - 4);
  for (let x = gutter; chart.line && x < width; x += 7) {
    fill(pen, "text", 0.6, x, Math.round(chart.top + chart.height * (1 - chart.line / chart.scale)), 4, 1);
  }
}

function boxOf(op) {
  const row = homes[op];
  const from = ops.stream[op] >= 0 ? ops.tail[op] : row?.pending ? ops.stop[op] : ops.start[op];
  const to = ops.stream[op] >= 0 || row?.pending ? ops.end[op] : ops.stop[op];
  const visible = (time) => clamp(xOf(time), -width, 2 * width);
  return row && { left: visible(from), right: visible(to), top: row.top, height: row.height, y: row.top + row.height / 2 };
}

function drawSelection(pen) {
  const own = boxOf(state.selected);
  if (!own) return;
  pen.save();
  pen.beginPath();
  pen.rect(gutter, AXIS, width, height);
  pen.clip();
  pen.strokeStyle = pen.fillStyle = paint("text");
  for (const [before, after] of state.links) {
    const [from, to] = [boxOf(before), boxOf(after)];
    if (!from || !to) continue;
    pen.beginPath();
    pen.moveTo(from.right - 2, from.y);
    const lift = from.y === to.y ? from.height * 0.8 : 0; // Clear of what lies between them.
    pen.bezierCurveTo(from.right + 24, from.y - lift, to.left - 24, to.y - lift, to.left, to.y);
    pen.stroke();
    pen.fill(new Path2D(`M${to.left + 2} ${to.y} l-7 -3.5 v7 z`));
  }
  pen.lineWidth = 2;
  pen.strokeRect(own.left - 1, own.top + 1, Math.max(own.right - own.left, 1) + 1, own.height - 1);
  pen.restore();
}

function drawOverview() {
  const pen = overview.getContext("2d");
  const timeAt = (x) => ((x - gutter) / plotWidth()) * makespan;
  const [left, right] = [view.from, view.to].map((time) => gutter + (time / makespan) * plotWidth());
  pen.clearRect(0, 0, width, OVERVIEW);
  pen.font = "11px system-ui, sans-serif";
  write(pen, "muted", "whole run", 0, OVERVIEW / 2 + 4, gutter);
  fill(pen, "band", 1, gutter, 0, plotWidth(), OVERVIEW);
  drawArea(pen, "wait", 1, 3, OVERVIEW - 3, timeAt, (from, to) => running.mean(from, to) / charts[0].scale);
  fill(pen, "accent", 0.15, left, 0, right - left, OVERVIEW);
  for (const x of [left, right]) fill(pen, "accent", 1, clamp(x - 1, gutter, width - 2), 0, 2, OVERVIEW);
}

function draw() {
  drawRequested = false;
  const pen = timeline.getContext("2d");
  pen.clearRect(0, 0, width, height + 1);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  let labelBottom = 0;
  for (const row of rows) {
    fill(pen, "band", 1, gutter, row.top + 2, plotWidth(), row.height - 3);
    if (row.label && row.top >= labelBottom) {
      write(pen, row === rows[0] ? "critical" : "text", row.label, 0, row.top + row.height / 2 + 1, gutter - 6);
      labelBottom = row.top + 12;
    }
  }
  drawAxis(pen);
  for (const row of rows) drawRow(pen, row);
  for (const chart of charts) drawChart(pen, chart);
  if (state.selected >= 0) drawSelection(pen);
  if (state.band) fill(pen, "accent", 0.25, state.band[0], AXIS, state.band[1] - state.band[0], height);
  if (state.pointer !== null) fill(pen, "text", 0.3, state.pointer, AXIS, 1, height);
  drawOverview();
  const whole = view.to - view.from >= makespan;
  byId("range").textContent = `${whole ? "" : `${timeText(view.to - view.from)} of `}${timeText(makespan)}`;
}

function redraw() {
  if (!drawRequested) requestAnimationFrame(draw);
  drawRequested = true;
}

// ---- Zooming, searching and selecting

const shortestView = Math.min(makespan, Math.max(50, makespan * 1e-11));

function show(from, to) {
  const length = clamp(to - from, shortestView, makespan);
  view.from = clamp((from + to - length) / 2, 0, makespan - length);
  view.to = view.from + length;
  redraw();
}

function zoom(factor, about = (view.from + view.to) / 2) {
  const allowed = Math.max(factor, shortestView / (view.to - view.from));
  show(about + (view.from - about) * allowed, about + (view.to - about) * allowed);
}

const pan = (time) => show(view.from + time, view.to + time);

const swatch = (kind) => element("i", { className: "swatch", style: `background: ${colour(kindColour(kind))}` });
const link = (text, onclick, ...before) => element("button", { className: "link", title: text, onclick }, ...before, text);

function heldText(op) {
  const hold = (ops.flags[op] & FLAG.hold) >> 2;
  return ["", `, for the resource ${data.resources[ops.resource[op]]}`, ", for a commute", ", for memory"][hold];
}

function factsOf(op) {
  const facts = [
    ["takes", timeText(ops.cost[op]) + (isCritical(op) ? ", on the critical path" : "")],
    ["starts", `${instantText(ops.start[op], Math.max(1, ops.cost[op] / 10))}, on ${trackName(ops.track[op])}`],
    ["ready", ops.ready[op] > ops.push[op] ? `${timeText(ops.ready[op] - ops.push[op])} after its push` : "at its push"],
    ["queued", timeText(ops.start[op] - ops.ready[op]) + heldText(op)],
    ["source", baseName(locationOf(op))],
  ];
  if (statusOf(op)) facts.push(["status", STATUS[statusOf(op)]]);
  return element("dl", {}, ...facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]));
}

function listOf(title, entries, describe) {
  const most = 50;
  const items = entries.slice(0, most).map((entry) => element("li", {}, ...describe(entry)));
  if (entries.length > most) items.push(element("li", {}, `and ${grouped(entries.length - most)} more`));
  return element("div", {}, element("h2", {}, `${title} (${grouped(entries.length)})`), element("ul", {}, ...items));
}

function select(op) {
  const details = byId("details");
  state.selected = op;
  details.hidden = op < 0;
  redraw();
  if (op < 0) return;
  const [before, after] = [[], []];
  for (let edge = ops.firstEdge[op]; edge < edges.from.length; edge++) {
    if (edge < ops.firstEdge[op + 1]) before.push([edges.from[edge], edges.variable[edge]]);
    else if (edges.from[edge] === op) after.push([countUpTo(ops.firstEdge, edge) - 1, edges.variable[edge]]);
  }
  before.sort(([a], [b]) => ops.end[b] - ops.end[a]);
  state.links = [...before.slice(0, 30).map(([other]) => [other, op]), ...after.slice(0, 30).map(([other]) => [op, other])];
  const neighbour = ([other, variable]) => [
    link(nameOf(other), () => reveal(other)),
    element("span", { className: "hint" }, ` via ${variable < 0 ? "a message" : data.variables[variable]}`),
  ];
  const use = (each) => [`${MODE[each % 4]} `, link(data.variables[each >>> 2], () => followVariable(data.variables[each >>> 2]))];
  details.replaceChildren(
    element("h3", {}, swatch(kindOf(op)), nameOf(op)),
    ...(ops.error[op] >= 0 ? [element("p", { className: "error" }, data.texts[ops.error[op]])] : []),
    factsOf(op),
    listOf("Accesses", [...usesOf(op)], use),
    listOf("Waits for, latest first", before, neighbour),
    listOf("Holds up", after, neighbour),
  );
}

/** Selects an operation, and moves or zooms no more than it takes to see it. */
function reveal(op) {
  const [from, to] = [ops.stream[op] >= 0 ? ops.tail[op] : ops.start[op], ops.end[op]];
  const length = clamp(view.to - view.from, 1.5 * (to - from), 30 * (to - from));
  if (length !== view.to - view.from || from < view.from || to > view.to) {
    show((from + to - length) / 2, (from + to + length) / 2);
  }
  select(op);
  timeline.scrollIntoView({ block: "nearest" });
}

/** Dims the operations that fail `test`, or none if it is null. `name` says who asked. */
function filter(name, test, description = "") {
  Object.assign(state, { filter: test && name, match: -1, matches: test && [], description });
  if (name !== "search") byId("search").value = "";
  for (const id of ["only-critical", "only-failed"]) byId(id).setAttribute("aria-pressed", state.filter === id);
  if (test) {
    const matched = new Uint8Array(ops.count);
    let cost = 0;
    for (let op = 0; op < ops.count; op++) {
      if (!test(op)) continue;
      matched[op] = 1;
      cost += ops.cost[op];
      state.matches.push(op);
    }
    for (const row of rows) row.matches = row.placesOf((op) => matched[op]);
    state.description = `${counted(state.matches.length, "operation")}${description}, ${timeText(cost)}`;
  }
  byId("matches").textContent = state.description;
  redraw();
}

function toggle(name, test, description) {
  filter(name, state.filter === name ? null : test, state.filter === name ? "" : description);
  timeline.scrollIntoView({ block: "nearest" });
}

function usesAny(op, wanted) {
  for (let use = ops.firstUse[op]; use < ops.firstUse[op + 1]; use++) if (wanted[data.uses[use] >>> 2]) return true;
  return false;
}

function followVariable(name) {
  const wanted = data.variables.map((each) => each === name);
  toggle(`variable ${name}`, (op) => usesAny(op, wanted), ` on ${name.slice(0, 40)}`);
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  if (!query) return filter("search", null);
  const [names, locations, variables] = [data.names, data.locations.map(baseName), data.variables].map((list) =>
    list.map((text) => text.toLowerCase().includes(query)),
  );
  filter("search", (op) => names[ops.site[op]] || locations[data.sites.location[ops.site[op]]] || usesAny(op, variables));
}

function stepMatch(step) {
  const count = state.matches?.length;
  if (!count) return;
  state.match = state.match < 0 && step < 0 ? count - 1 : (state.match + step + count) % count;
  byId("matches").textContent = `${grouped(state.match + 1)} of ${state.description}`;
  reveal(state.matches[state.match]);
}

function itemAt(x, y) {
  const row = x >= gutter && rows.find((each) => y >= each.top && y < each.top + each.height);
  const place = row ? row.find(timeOf(x), 3 * pixelTime()) : -1;
  return place < 0 ? null : row.items[place];
}

function tipAt(x, y) {
  const item = itemAt(x, y);
  if (item !== null && item >= 0) return [element("b", {}, nameOf(item).slice(0, 300)), factsOf(item)];
  if (item !== null) return [`${spanText(~item).slice(0, 300)}: ${timeText(spans.end[~item] - spans.start[~item])}`];
  if (x < gutter || y < charts[0].top) return [];
  const line = (chart) => {
    const text = (series) => chart.text(levelOf(chart, series, timeOf(x), timeOf(x + 1)));
    return element("div", {}, `${chart.label}: ${text(chart.series)}${chart.behind ? ` (pool ${text(chart.behind)})` : ""}`);
  };
  return [element("b", {}, instantText(timeOf(x), Math.max(1, pixelTime()))), ...charts.map(line)];
}

function showTip(event) {
  const tip = byId("tooltip");
  const content = event ? tipAt(event.offsetX, event.offsetY) : [];
  tip.hidden = content.length === 0;
  tip.replaceChildren(...content);
  state.pointer = event?.offsetX >= gutter ? event.offsetX : null;
  redraw();
  if (tip.hidden) return;
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tip.style.left = "0"; // Its width depends on the room.
  tip.style.left = beside(event.clientX, tip.offsetWidth, innerWidth - 16);
  tip.style.top = beside(event.clientY, tip.offsetHeight, innerHeight);
}

/** `begin` is called at a press, and returns what to do when the pointer moves and when it is released. */
function onDrag(canvas, begin) {
  canvas.addEventListener("pointerdown", (press) => {
    if (press.button !== 0) return;
    const { move, release } = begin(press);
    let moved = false;
    canvas.setPointerCapture(press.pointerId);
    canvas.onpointermove = (event) => (moved ||= Math.abs(event.offsetX - press.offsetX) > 3) && move(event.offsetX);
    canvas.onpointerup = (event) => release(event, moved);
    canvas.onlostpointercapture = () => (canvas.onpointermove = canvas.onpointerup = state.band = null);
  });
}

function listen() {
  onDrag(timeline, (press) => {
    const grabbed = timeOf(press.offsetX);
    const zooms = press.shiftKey || view.to - view.from >= makespan;
    showTip(null);
    return {
      move(x) {
        if (zooms) state.band = [press.offsetX, x].map((each) => clamp(each, gutter, width)).sort((a, b) => a - b);
        else pan(grabbed - timeOf(x));
        redraw();
      },
      release(event, moved) {
        if (!moved) select(Math.max(-1, itemAt(event.offsetX, event.offsetY) ?? -1));
        else if (state.band) show(...state.band.map(timeOf));
      },
    };
  });
  onDrag(overview, (press) => {
    const timeAt = (x) => clamp((x - gutter) / plotWidth(), 0, 1) * makespan;
    return {
      move: (x) => show(timeAt(Math.min(x, press.offsetX)), timeAt(Math.max(x, press.offsetX))),
      release: (event, moved) => moved || pan(timeAt(event.offsetX) - (view.from + view.to) / 2),
    };
  });
  timeline.addEventListener("pointermove", (event) => event.buttons || showTip(event));
  timeline.addEventListener("pointerleave", () => showTip(null));
  timeline.addEventListener("dblclick", (event) => {
    const [from, to] = [ops.start[state.selected], ops.end[state.selected]];
    if (state.selected >= 0) show(from - (to - from) / 2, to + (to - from) / 2);
    else zoom(0.25, timeOf(event.offsetX));
  });
  const onWheel = (event) => {
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
    const sideways = event.shiftKey || Math.abs(dx) > Math.abs(dy);
    // The page scrolls over the labels, and where there is nothing left to zoom out of.
    if (event.offsetX < gutter || (!sideways && !event.ctrlKey && dy > 0 && view.to - view.from >= makespan)) return;
    event.preventDefault();
    if (sideways) pan((dx || dy) * pixelTime());
    else zoom(Math.exp(clamp(dy * (event.ctrlKey ? 0.01 : 0.003), -0.7, 0.7)), timeOf(event.offsetX));
    showTip(null);
  };
  timeline.addEventListener("wheel", onWheel, { passive: false });

  const about = () => (state.pointer === null ? undefined : timeOf(state.pointer));
  const [zoomIn, zoomOut] = [0.5, 2].map((factor) => () => zoom(factor, about()));
  const [left, right] = [-0.2, 0.2].map((part) => () => pan(part * (view.to - view.from)));
  const fit = () => show(0, makespan);
  const keys = { w: zoomIn, "+": zoomIn, "=": zoomIn, s: zoomOut, "-": zoomOut, a: left, ArrowLeft: left, d: right,
                 ArrowRight: right, 0: fit, "/": () => byId("search").select() };
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      filter(null, null);
      select(-1);
    } else if (event.target === byId("search")) {
      if (event.key === "Enter") stepMatch(event.shiftKey ? -1 : 1);
    } else if (keys[event.key] && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      keys[event.key]();
    }
  });
  const buttons = {
    "zoom-in": zoomIn,
    "zoom-out": zoomOut,
    fit,
    previous: () => stepMatch(-1),
    next: () => stepMatch(1),
    "only-critical": () => toggle("only-critical", isCritical),
    "only-failed": () => toggle("only-failed", (op) => statusOf(op) === 1),
    theme: () => setTheme(document.documentElement.dataset.theme !== "dark"),
  };
  for (const [id, action] of Object.entries(buttons)) byId(id).onclick = action;
  byId("search").oninput = search;
  new ResizeObserver(() => timeline.clientWidth !== width && layOut()).observe(timeline);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  palette.clear();
  redraw();
}

// ---- The verdict and the tables

function bar(fraction, name) {
  const style = `width: ${100 * clamp(fraction || 0, 0, 1)}%; background: ${colour(name)}`;
  return element("span", { className: "bar" }, element("i", { style }));
}

function fillBars(id, entries) {
  for (const { label, fraction, name, text, marked } of entries) {
    const className = marked ? "marked" : "";
    byId(id).append(element("span", { className }, label), bar(fraction, name), element("span", { className }, text));
  }
}

function fillTable(id, titles, lines) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  byId(id).append(line("th", titles), ...lines.map((cells) => line("td", cells)));
}

function longestOps(count) {
  const best = [];
  for (let op = 0; op < ops.count; op++) {
    if (best.length === count && ops.cost[op] <= ops.cost[best[count - 1]]) continue;
    const place = best.findIndex((other) => ops.cost[other] < ops.cost[op]);
    best.splice(place < 0 ? best.length : place, 0, op);
    best.length = Math.min(best.length, count);
  }
  return best;
}

function fillSummary() {
  const seconds = (value) => timeText(value * 1e9);
  const [first, ...others] = report.processes;
  const source = `${baseName(first.file)}${others.length ? ` and ${others.length} more` : ""}`;
  document.title = `${source} · rwflow report`;
  byId("source").textContent = `${source} · ${baseName(first.program)}`;
  byId("headline").textContent = report.headline;
  byId("headline").parentElement.classList.toggle("fine", report.verdict === "nothing");
  byId("evidence").textContent = report.evidence;
  for (const id of ["advice", "warnings"]) byId(id).append(...report[id].map((text) => element("li", {}, text)));
  byId("only-failed").hidden = report.failed_ops === 0;

  fillBars("shares", data.shares.map(({ limit, label, fraction }) => {
    const marked = limit === report.verdict;
    return { label, fraction, marked, name: limit === "nothing" ? "accent" : marked ? "critical" : "wait", text: percent(fraction) };
  }));
  const most = 1.25 * report.speedups[report.speedups.length - 2].speedup; // The last may be far beyond.
  fillBars("forecast", report.speedups.map(({ cores, speedup }, at) => ({
    label: cores === null ? "any number" : counted(cores, "core") + (others.length ? " each" : ""),
    fraction: speedup / Math.max(most, 2),
    name: at === 0 ? "wait" : "accent",
    text: at === 0 ? "this run" : `${speedup.toFixed(speedup < 9.995 ? 2 : 1)}×`,
  })));

  const figures = [
    ["makespan", seconds(report.makespan_seconds)],
    ["work", seconds(report.work_seconds)],
    ["critical path", seconds(report.critical_path_seconds)],
    ["parallelism", report.parallelism.toFixed(2)],
    ["operations", grouped(report.ops)],
    ["edges", grouped(report.edges)],
    ["median operation", seconds(report.median_op_seconds)],
    others.length ? ["processes", String(others.length + 1)] : ["workers", String(first.workers)],
    ["CPUs granted", `${first.granted_cpus} of ${first.machine_cpus}`],
    ...(report.peak_bytes ? [["peak memory", sizeText(report.peak_bytes)]] : []),
  ];
  byId("figures").append(...figures.map(([label, text]) => element("div", {}, element("b", {}, text), element("span", {}, label))));

  const kindLink = ({ name }, kind) => link(name, () => toggle(`kind ${kind}`, (op) => kindOf(op) === kind), swatch(kind));
  byId("legend").append(...report.costliest.slice(0, COLOURED_KINDS).map(kindLink));
  fillTable("kinds", ["Operation", "Source", "Count", "Total", "Of the work", "Mean", "Longest", "On the critical path"],
    report.costliest.map((each, kind) => [
      kindLink(each, kind), baseName(each.location), grouped(each.ops), seconds(each.seconds),
      bar(each.seconds / report.work_seconds, kindColour(kind)), seconds(each.seconds / each.ops),
      seconds(each.longest_seconds), each.critical_seconds ? seconds(each.critical_seconds) : "",
    ]));
  fillTable("traffic", ["To and from", "Loaded", "Belady’s rule", "Stored", "Lengthened the run by", "With a larger budget"],
    report.traffic.map((each) => [
      (each.place === "host" ? "the disk" : each.place) + (others.length ? `, ${baseName(report.processes[each.process].file)}` : ""),
      sizeText(each.loaded_bytes), each.least_loaded_bytes === null ? "" : sizeText(each.least_loaded_bytes),
      sizeText(each.stored_bytes), seconds(each.lost_seconds),
      each.larger_budgets.map(({ budget_bytes, speedup }) => `${sizeText(budget_bytes)}: ${speedup.toFixed(2)}×`).join(", "),
    ]));
  if (!report.traffic.length) byId("traffic").parentElement.remove();
  fillTable("longest", ["Operation", "Thread", "Takes"], longestOps(10).map((op) => [
    link(nameOf(op), () => reveal(op), swatch(kindOf(op))), trackName(ops.track[op]), timeText(ops.cost[op]),
  ]));
  fillTable("variables", ["Variable", "Edges", "Links", "Of the path"], report.critical_variables.slice(0, 10).map((each) => [
    link(each.name, () => followVariable(each.name)), grouped(each.edges), seconds(each.seconds),
    bar(each.seconds / report.critical_path_seconds, "critical"),
  ]));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
setTheme(prefersDark.matches);
fillSummary();
listen();
layOut();

// Red is kept for findings. The last colour is for all the rarer kinds of task.
const PALETTE = ["#8ab6f0", "#7fd1b2", "#f3c56f", "#bda6ee", "#f0ad80", "#b9d77c", "#e5a8d6",
  "#7fd0e3", "#9ba8e0", "#cdbb9a", "#b8c0cc"];
const ON_BAR = "#16202e", STOPPED = 1;

function paint(pane) {
  const { canvas, width, height } = pane, ratio = devicePixelRatio;
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const theme = Object.fromEntries(["paper", "stripe", "line", "ink", "faint", "zone", "refuted"]
    .map((name) => [name, style.getPropertyValue(`--${name}`)]));
  pen.scale(ratio, ratio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  pane.measure();
  const first = Math.floor(pane.scroll / pane.rowHeight);
  const last = Math.min(pane.shown.length, Math.ceil((pane.scroll + pane.room) / pane.rowHeight));
  const frame = { pane, pen, theme, width, height, first, last };
  paintGround(frame);
  within(pen, [0, AXIS, pane.gutter, height], () => paintNames(frame));
  within(pen, [pane.gutter, AXIS, width, height], () => {
    paintBars(frame);
    paintMarks(frame);
  });
  const whole = pane.shown.length * pane.rowHeight;
  if (whole > pane.room + 1) {
    const size = Math.max(20, pane.room ** 2 / whole);
    pen.fillStyle = theme.faint;
    pen.fillRect(width - 6, AXIS + pane.scroll / (whole - pane.room) * (pane.room - size), 4, size);
  }
}

function within(pen, rectangle, draw) {
  pen.save();
  pen.beginPath();
  pen.rect(...rectangle);
  pen.clip();
  draw();
  pen.restore();
}

/** `text`, without its middle if need be: names tend to differ at both ends. */
function shortened(pen, text, room) {
  if (text.length < 200 && pen.measureText(text).width <= room) return text;
  for (let half = Math.min(Math.floor(room / 11), text.length >> 1); half >= 2; half--) {
    const short = `${text.slice(0, half)}…${text.slice(-half)}`;
    if (pen.measureText(short).width <= room) return short;
  }
  return "";
}

function number(value, digits = 6) {
  const plain = value === 0 || (value >= 1e-4 && value < 1e12);
  return value.toLocaleString("en-US",
    { maximumSignificantDigits: digits, notation: plain ? "standard" : "scientific" });
}

/** The stripes, the zone of tasks that never run, and the axis. */
function paintGround({ pane, pen, theme, width, height, first, last }) {
  pen.fillStyle = theme.stripe;
  within(pen, [0, AXIS, width, height], () => {
    for (let line = first | 1; line < last && pane.rowHeight > 8; line += 2) {
      pen.fillRect(0, pane.y(line), width, pane.rowHeight);
    }
  });
  const zone = pane.untimed ? clamp(pane.x(pane.edge), pane.gutter, width) : width;
  if (zone < width) {
    pen.fillStyle = theme.zone;
    pen.fillRect(zone, 0, width, height);
    pen.fillStyle = theme.refuted;
    pen.fillText("never runs", zone + 8, AXIS / 2);
  }
  const rough = 100 / pane.scale, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  for (let tick = Math.max(0, Math.ceil(view.from / step)); pane.x(tick * step) < zone; tick++) {
    const x = Math.round(pane.x(tick * step)), label = number(tick * step, 12);
    pen.fillStyle = theme.line;
    pen.fillRect(x, 6, 1, height);
    pen.fillStyle = theme.faint;
    if (x + pen.measureText(label).width + 6 < zone) pen.fillText(label, x + 4, AXIS / 2);
  }
  pen.fillStyle = theme.line;
  pen.fillRect(0, AXIS - 1, width, 1);
  pen.fillRect(pane.gutter, 0, 1, height);
}

function paintNames({ pane, pen, theme, first, last }) {
  const marked = new Set(pane.marks[view.finding]?.bars.map((bar) => pane.row[bar]));
  const every = Math.ceil(13 / pane.rowHeight);
  for (let line = first + (every >> 1); line < last; line += every) {
    const row = pane.shown[line];
    pen.fillStyle = pane.isSubject && marked.has(row) ? theme.refuted : theme.ink;
    pen.fillText(shortened(pen, pane.rows[row], pane.gutter - 16), 10, pane.y(line + 0.5));
  }
}

/** At most one bar is painted for each pixel, so a frame's cost is bounded by the canvas. */
function paintBars({ pane, pen, theme, width, first, last }) {
  const picked = (bar) => (!pane.found || pane.found.has(bar))
    && (!view.critical || pane.onPath.has(bar));
  const h = Math.max(1, pane.barHeight);
  const every = Math.max(1, Math.floor(1 / pane.rowHeight));
  let colour;
  const paintBar = (bar, y, alpha) => {
    const left = Math.max(pane.gutter, pane.x(pane.left[bar]));
    const w = Math.min(width, pane.x(pane.right[bar])) - left;
    const wanted = PALETTE[pane.colour[pane.task[bar]] ?? PALETTE.length - 1];
    if (wanted !== colour) pen.fillStyle = colour = wanted;
    pen.globalAlpha = pane.state[bar] > STOPPED ? alpha * 0.45 : alpha;
    if (pane.isInstant(bar) && h > 8) pen.fillRect(left - 1.5, y - h / 6, 3, h * 4 / 3);
    else pen.fillRect(left, y, w > 4 ? w - 1 : Math.max(1, w), h);
    if (w > 18 && h > 11) {
      pen.globalAlpha = Math.max(alpha, 0.4);
      pen.fillStyle = colour = alpha < 1 || pane.state[bar] > STOPPED ? theme.ink : ON_BAR;
      const inset = w > 34 ? 4 : 2;
      pen.fillText(shortened(pen, pane.name(bar), w - inset - 2), left + inset, y + h / 2 + 0.5);
    }
    return left + w;
  };
  for (let line = first; line < last; line++) {
    const row = pane.shown[line], y = pane.y(line + 0.5) - h / 2, stop = pane.firstBar[row + 1];
    // Tasks that are picked out or take no time count pixels apart, so that no other hides them.
    const reached = Array(4).fill(-Infinity);
    for (let bar = pane.barFrom(row, pane.time(pane.gutter)); bar < stop; bar++) {
      if (pane.x(pane.left[bar]) > width) break;
      const bright = Number(picked(bar)), sought = bright && (pane.found || view.critical);
      const layer = bright + 2 * pane.isInstant(bar);
      if ((line % every && !sought) || pane.x(pane.right[bar]) < reached[layer] + 1) continue;
      reached[layer] = paintBar(bar, y, bright ? 1 : 0.16);
    }
  }
  pen.globalAlpha = 1;
}

function paintMarks(frame) {
  const { pane, pen, theme } = frame;
  const outline = (bar, colour, thickness) => {
    const box = pane.box(bar, 5);
    Object.assign(pen, { strokeStyle: colour, lineWidth: thickness });
    if (box) pen.strokeRect(box.x, box.y, box.w - 1, box.h);
  };
  // The faults are the subject's. The baseline shows only where the same tasks stood.
  const colour = pane.isSubject ? theme.refuted : theme.ink;
  pane.marks.forEach(({ bars, links }, index) => {
    const chosen = index === view.finding;
    if (!chosen && !pane.isSubject) return;
    pen.globalAlpha = chosen || view.finding < 0 ? 1 : 0.4;
    for (const bar of bars) outline(bar, colour, chosen ? 2 : 1.25);
    if (!pane.isSubject) return;
    const centre = bars.reduce((sum, bar) => sum + pane.row[bar], 0) / bars.length;
    const labels = links.flatMap((link) => paintLink(frame, link, centre));
    if (chosen) paintLabels(frame, labels);
  });
  pen.globalAlpha = 1;
  const hovered = pane.barOf.get(view.hovered);
  if (hovered !== undefined) outline(hovered, theme.ink, 1.5);
}

/** Draws an arrow, and returns its label. Within a row it arches away from the row `centre`. */
function paintLink({ pane, pen, theme }, { source, target, verb }, centre) {
  const a = pane.box(source, 5), b = pane.box(target, 5);
  if (!a || !b) return [];
  const level = a.y === b.y, behind = verb === "stands behind";
  let down = b.y > a.y;
  if (level) down = pane.row[source] === centre ? !behind : pane.row[source] > centre;
  const from = { x: a.x + a.w / 2, y: a.y + (down ? a.h : 0) };
  const to = { x: b.x + b.w / 2, y: b.y + (level === down ? b.h : 0) };
  if (source === target) [from.x, to.x] = [from.x + 14, to.x - 14];
  const pull = { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 + (level ? down ? 34 : -34 : 0) };
  Object.assign(pen, { strokeStyle: theme.refuted, fillStyle: theme.refuted, lineWidth: 1.6 });
  pen.setLineDash(behind ? [4, 3] : []);
  pen.beginPath();
  pen.moveTo(from.x, from.y);
  pen.quadraticCurveTo(pull.x, pull.y, to.x, to.y);
  pen.stroke();
  pen.setLineDash([]);
  const back = Math.atan2(pull.y - to.y, pull.x - to.x);
  pen.beginPath();
  pen.moveTo(to.x, to.y);
  for (const side of [back - 0.42, back + 0.42]) {
    pen.lineTo(to.x + 11 * Math.cos(side), to.y + 11 * Math.sin(side));
  }
  pen.fill();
  const w = pen.measureText(verb).width + 12;
  const label = { verb, w, x: pull.x, y: level ? (pull.y + to.y) / 2 : pull.y };
  // On a short arrow the label would hide the arrow itself, so it stands beside it.
  if (Math.abs(to.x - from.x) < w * 2.5 && Math.abs(to.y - from.y) < 70) {
    label.x = Math.max(from.x, to.x) + w / 2 + (level ? 2 : 8);
  }
  return [label];
}

/** A label that would cover an earlier one is left out. */
function paintLabels({ pen, theme }, labels) {
  const painted = [];
  for (const { verb, x, y, w } of labels) {
    if (painted.some((o) => Math.abs(o.x - x) < (o.w + w) / 2 && Math.abs(o.y - y) < 17)) continue;
    painted.push({ x, y, w });
    pen.fillStyle = theme.refuted;
    pen.beginPath();
    pen.roundRect(x - w / 2, y - 8, w, 16, 8);
    pen.fill();
    pen.fillStyle = theme.paper;
    pen.fillText(verb, x - w / 2 + 6, y + 0.5);
  }
}

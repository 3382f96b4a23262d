// Painting a pane: its axis, the names of its queues, and its bars.

// Red is kept for findings. The last colour is for all the rarer kinds of task.
const PALETTE = ["#8ab6f0", "#7fd1b2", "#f3c56f", "#bda6ee", "#f0ad80", "#b9d77c", "#e5a8d6",
  "#7fd0e3", "#9ba8e0", "#cdbb9a", "#b8c0cc"];
const ON_BAR = "#16202e", STOPPED = 1;
const THEME = ["paper", "stripe", "line", "ink", "faint", "zone", "refuted", "accent"];

let paintIsDue = false;

function redraw() {
  if (paintIsDue) return;
  paintIsDue = true;
  requestAnimationFrame(() => {
    paintIsDue = false;
    panes.forEach(paint);
  });
}

function paint(pane) {
  const { canvas, width, height } = pane, ratio = devicePixelRatio;
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  canvas.width = width * ratio;
  canvas.height = height * ratio;
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const theme =
    Object.fromEntries(THEME.map((name) => [name, style.getPropertyValue(`--${name}`)]));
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
    const arrows = arrowsOf(pane), labels = placeLabels(frame, arrows);
    paintBars(frame, labels);
    paintMarks(frame, arrows);
    paintLabels(frame, labels);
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
  for (let tick = Math.max(0, Math.ceil(pane.from / step)); pane.x(tick * step) < zone; tick++) {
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
  const marked = new Set(pane.marked.map((bar) => pane.row[bar]));
  const every = Math.ceil(13 / pane.rowHeight);
  for (let line = first + (every >> 1); line < last; line += every) {
    const row = pane.shown[line];
    pen.fillStyle = pane.isSubject && marked.has(row) ? theme.refuted : theme.ink;
    pen.fillText(shortened(pen, pane.rows[row], pane.gutter - 16), 13, pane.y(line + 0.5));
    if (pane.changedRows.has(row)) paintMoved(pen, theme, 6.5, pane.y(line + 0.5));
  }
}

/** The mark of what moved is a shape, so that it needs no sense of colour. */
function paintMoved(pen, theme, x, y, size = 4.5) {
  pen.beginPath();
  for (const [right, down] of [[-1, 0], [0, -1], [1, 0], [0, 1]]) {
    pen.lineTo(x + right * size, y + down * size);
  }
  pen.closePath();
  Object.assign(pen, { fillStyle: theme.ink, strokeStyle: theme.paper, lineWidth: 1 });
  pen.fill();
  pen.stroke();
}

/** Whether a bar has room for the whole of its name. */
function holdsName(pen, { w, h }, name) {
  return h > 11 && name.length < 200 && pen.measureText(name).width <= w - 4;
}

/** At most one bar is painted for each pixel, so a frame's cost is bounded by the canvas. */
function paintBars({ pane, pen, theme, width, first, last }, labels) {
  const marked = new Set(pane.marked), moved = [];
  const chosen = view.critical ? pane.onPath : pane.found, { pinned } = pane;
  const picked = (bar) => !chosen || chosen.has(bar) || bar === pinned;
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
    const text = w > 14 && h > 11 ? shortened(pen, pane.name(bar), w - 4) : "";
    const size = text && pen.measureText(text).width, inset = Math.min(4, (w - size) / 2);
    const place = { x: left + inset, y: y + h / 2 - 5, w: size, h: 10 };
    if (text && !labels.some((label) => label.bar === bar || overlap(label, place))) {
      pen.globalAlpha = marked.has(bar) ? 1 : Math.max(alpha, 0.5);
      pen.fillStyle = colour = alpha < 1 || pane.state[bar] > STOPPED ? theme.ink : ON_BAR;
      pen.fillText(text, place.x, y + h / 2 + 0.5);
    }
    return left + w;
  };
  for (let line = first; line < last; line++) {
    const row = pane.shown[line], y = pane.y(line + 0.5) - h / 2, stop = pane.firstBar[row + 1];
    // Tasks that are picked out or take no time count pixels apart, so that no other hides them.
    const reached = Array(4).fill(-Infinity);
    const spaced = line % Math.ceil(8 / pane.rowHeight) === 0;
    let lastMoved = -Infinity;
    for (let bar = pane.barFrom(row, pane.time(pane.gutter)); bar < stop; bar++) {
      if (pane.x(pane.left[bar]) > width) break;
      const bright = Number(picked(bar)), sought = bright && chosen;
      if (bright && spaced && pane.hasMoved.has(bar) && pane.x(pane.left[bar]) > lastMoved + 8) {
        lastMoved = pane.x(pane.left[bar]);
        moved.push([lastMoved + Math.min(7, (pane.x(pane.right[bar]) - lastMoved) / 2), y]);
      }
      const layer = bright + 2 * pane.isInstant(bar);
      if ((line % every && !sought) || pane.x(pane.right[bar]) < reached[layer] + 1) continue;
      reached[layer] = paintBar(bar, y, bright ? 1 : 0.22);
    }
  }
  pen.globalAlpha = 1;
  for (const [x, y] of moved) paintMoved(pen, theme, x, y, h > 20 ? 5 : 3.5);
}

"use strict";

const AXIS = 24, MARGIN = 14, USUAL_ROW = 18, TALLEST_ROW = 84, TALLEST_BAR = 30;
const FONT = "11px system-ui, sans-serif";

/** What all panes share: the window of time, and what is picked out. */
const view = { from: 0, to: 1, finding: -1, hovered: null, critical: false, squeeze: false };

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** One plan's timeline: its columns from page.py, and their place on a canvas. */
class Pane {
  constructor(data, canvas) {
    Object.assign(this, data, { canvas, scroll: 0, found: null, gutter: 0 });
    this.span = this.right.reduce((a, b) => Math.max(a, b), this.edge);
    this.untimed = this.state.filter(Boolean).length;
    this.onPath = new Set(this.critical);
    this.barOf = new Map();
    for (let bar = this.task.length - 1; bar >= 0; bar--) this.barOf.set(this.name(bar), bar);
    this.showRows(null);
  }

  name(bar) { return this.names[this.task[bar]]; }

  isInstant(bar) { return this.left[bar] === this.right[bar]; }

  /** Shows only the rows of these bars, or all rows for null. */
  showRows(bars) {
    this.shown = bars?.length
      ? [...new Set(bars.map((bar) => this.row[bar]))].sort((a, b) => a - b)
      : this.rows.map((_, row) => row);
    this.lineOf = new Map(this.shown.map((row, line) => [row, line]));
  }

  get width() { return this.canvas.parentElement.clientWidth; }
  get height() { return this.canvas.parentElement.clientHeight; }
  get room() { return Math.max(1, this.height - AXIS); }

  /** Reads the sizes once, since a frame uses them for every bar. */
  measure() {
    const lines = this.shown.length;
    this.rowHeight = clamp(this.room / lines, view.squeeze ? 0 : USUAL_ROW, TALLEST_ROW);
    this.barHeight = Math.min(TALLEST_BAR, this.rowHeight * (this.rowHeight > 4 ? 0.74 : 1));
    this.scroll = clamp(this.scroll, 0, lines * this.rowHeight - this.room);
    this.scale = Math.max(1, this.width - this.gutter - 2 * MARGIN) / (view.to - view.from);
  }

  x(time) { return this.gutter + MARGIN + (time - view.from) * this.scale; }
  time(x) { return view.from + (x - this.gutter - MARGIN) / this.scale; }
  y(line) { return AXIS + line * this.rowHeight - this.scroll; }

  /** A bar's rectangle, at least `least` pixels each way, or null if its row is hidden. */
  box(bar, least = 3) {
    const line = this.lineOf.get(this.row[bar]);
    if (line === undefined) return null;
    const [left, right] = [this.left[bar], this.right[bar]].map(
      (time) => clamp(this.x(time), -1e4, 1e5));
    const h = Math.max(least, this.barHeight);
    return { x: left, y: this.y(line + 0.5) - h / 2, w: Math.max(least, right - left), h };
  }

  /** The first bar of a row that ends at or after `time`. */
  barFrom(row, time) {
    let low = this.firstBar[row], high = this.firstBar[row + 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.right[middle] < time) low = middle + 1; else high = middle;
    }
    return low;
  }

  rowAt(y) {
    return y < AXIS ? undefined : this.shown[Math.floor((y - AXIS + this.scroll) / this.rowHeight)];
  }

  /** The bar under a point, or within 3 pixels. A task that takes no time comes first. */
  barAt(x, y) {
    const row = this.rowAt(y);
    if (row === undefined || x < this.gutter) return -1;
    const near = [], until = this.time(x + 3), time = this.time(x);
    let bar = this.barFrom(row, this.time(x - 3));
    while (bar < this.firstBar[row + 1] && this.left[bar] <= until) near.push(bar++);
    return near.find(this.isInstant, this)
      ?? near.find((each) => this.right[each] >= time) ?? near.at(-1) ?? -1;
  }

  /** Scrolls to these bars. Returns whether they all fit. */
  scrollTo(bars) {
    this.measure();
    const lines = bars.map((bar) => this.lineOf.get(this.row[bar]));
    const top = Math.min(...lines) * this.rowHeight;
    const spare = this.room - ((Math.max(...lines) + 1) * this.rowHeight - top);
    if (bars.length) this.scroll = top - Math.max(0, spare / 2);
    return spare > -1;
  }
}

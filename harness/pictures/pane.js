// The timelines, and where their bars stand on a canvas.

const AXIS = 24, MARGIN = 14, USUAL_ROW = 18, TALLEST_ROW = 84, TALLEST_BAR = 30;
/** A finding's rows shrink while they hold names. The critical path is of use only as a whole. */
const LOWEST_ROW = { all: USUAL_ROW, moved: USUAL_ROW, finding: 15, critical: 0 };
const FONT = "11px system-ui, sans-serif";

/** The baseline's, if there is one, and then the subject's. */
const panes = [];
const subject = () => panes.at(-1);

/** What is picked out in all panes. `hovered` is a name, and `pin` a pane with one of its bars. */
const view =
  { finding: -1, hovered: null, pin: null, rows: "all", critical: false, squeeze: false };

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** One plan's timeline: its columns from page_data.py, and the window of time that it shows. */
class Pane {
  constructor(data, canvas) {
    Object.assign(this, data, { canvas, from: 0, to: 1, scroll: 0, found: null, gutter: 0 });
    this.span = this.right.reduce((a, b) => Math.max(a, b), this.edge);
    this.untimed = this.state.filter(Boolean).length;
    this.onPath = new Set(this.critical);
    this.hasMoved = new Set(this.moved);
    this.changedRows = new Set(this.moved.map((bar) => this.row[bar]));
    this.barOf = new Map();
    for (let bar = this.task.length - 1; bar >= 0; bar--) this.barOf.set(this.name(bar), bar);
    this.showRows(null);
  }

  name(bar) { return this.names[this.task[bar]]; }
  queue(bar) { return this.rows[this.row[bar]]; }
  isInstant(bar) { return this.left[bar] === this.right[bar]; }

  /** The bars of the chosen finding. */
  get marked() { return this.marks[view.finding]?.bars ?? []; }

  /** The pinned bar, or in another pane the bar of the same task. Undefined if there is none. */
  get pinned() {
    const { pane, bar } = view.pin ?? {};
    return pane === this ? bar : this.barOf.get(pane?.name(bar));
  }

  /** Shows only the queues with these names, or all of them if it has none of those. */
  showRows(queues) {
    const all = this.rows.map((_, row) => row);
    const some = all.filter((row) => queues?.has(this.rows[row]));
    this.shown = some.length ? some : all;
    this.lineOf = new Map(this.shown.map((row, line) => [row, line]));
  }

  get width() { return this.canvas.parentElement.clientWidth; }
  get height() { return this.canvas.parentElement.clientHeight; }
  get room() { return Math.max(1, this.height - AXIS); }
  /** The pixels that the window of time takes. */
  get reach() { return Math.max(1, this.width - this.gutter - 2 * MARGIN); }

  /** Reads the sizes once, since a frame uses them for every bar. */
  measure() {
    const lines = this.shown.length, lowest = view.squeeze ? 0 : LOWEST_ROW[view.rows];
    this.rowHeight = clamp(this.room / lines, lowest, TALLEST_ROW);
    this.barHeight = Math.min(TALLEST_BAR, this.rowHeight * (this.rowHeight > 4 ? 0.74 : 1));
    this.scroll = clamp(this.scroll, 0, lines * this.rowHeight - this.room);
    this.scale = this.reach / (this.to - this.from);
  }

  x(time) { return this.gutter + MARGIN + (time - this.from) * this.scale; }
  time(x) { return this.from + (x - this.gutter - MARGIN) / this.scale; }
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

  /** The bar of a row that is nearest to a time, or -1 if the row is empty. */
  barNear(row, time) {
    const last = this.firstBar[row + 1] - 1, bar = Math.min(last, this.barFrom(row, time));
    if (bar < this.firstBar[row]) return -1;
    const earlier = bar > this.firstBar[row] && time - this.right[bar - 1] < this.left[bar] - time;
    return earlier ? bar - 1 : bar;
  }

  /** Scrolls to these bars, or to the first of them if they do not all fit. Says if they do. */
  scrollTo(bars) {
    this.measure();
    const lines = bars.map((bar) => this.lineOf.get(this.row[bar]));
    if (!lines.length) return true;
    const top = lines.reduce((a, b) => Math.min(a, b));
    const bottom = lines.reduce((a, b) => Math.max(a, b)) + 1;
    const fits = (bottom - top) * this.rowHeight < this.room + 1;
    this.scroll = (fits ? (top + bottom) / 2 : lines[0] + 0.5) * this.rowHeight - this.room / 2;
    return fits;
  }
}

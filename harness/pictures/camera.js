// Which times and which rows the panes show.

/** Lower rows leave no room between the bars for arrows and their labels. */
const ROW_FOR_ARROWS = 32;

const span = () => Math.max(...panes.map((pane) => pane.span));

/** For each choice of the menu of rows, the bars whose queues it shows. */
const ROW_CHOICES = {
  all: () => [],
  finding: (pane) => pane.marked,
  moved: (pane) => pane.moved,
  critical: (pane) => pane.critical,
};

function setWindow(pane, from, length) {
  length = clamp(length, span() * 1e-9, span());
  pane.from = clamp(from, 0, span() - length);
  pane.to = pane.from + length;
  pane.measure();
  byId("tip").hidden = true;
  redraw();
}

/** `share` says how far across the window the time is that stays in place. */
function zoom(factor, share = shareOfPin()) {
  for (const pane of panes) {
    const length = pane.to - pane.from, wanted = clamp(length / factor, span() * 1e-9, span());
    setWindow(pane, pane.from + (length - wanted) * share, wanted);
  }
}

function shareOfPin() {
  if (!view.pin) return 0.5;
  const { pane, bar } = view.pin;
  const share = ((pane.left[bar] + pane.right[bar]) / 2 - pane.from) / (pane.to - pane.from);
  return share >= 0 && share <= 1 ? share : 0.5;
}

function pan(right, down) {
  for (const pane of panes) {
    pane.scroll += down;
    setWindow(pane, pane.from + right / pane.scale, pane.to - pane.from);
  }
}

function chooseRows(choice) {
  view.rows = byId("rows").value = choice;
  const queuesOf = (pane) => ROW_CHOICES[choice](pane).map(pane.queue, pane);
  // Each pane has a critical path of its own. Otherwise they show the same queues.
  for (const pane of panes) {
    pane.showRows(new Set(choice === "critical" ? queuesOf(pane) : panes.flatMap(queuesOf)));
  }
  redraw();
}

/** Scrolls to the bars of a choice of rows, and hides the other rows if they are in the way. */
function bringRows(choice) {
  const scroll = () => panes.map((pane) => pane.scrollTo(ROW_CHOICES[choice](pane)));
  chooseRows("all");
  const fits = scroll().every(Boolean), pane = subject();
  const hasArrows = choice === "finding" && pane.marks[view.finding]?.links.length;
  if (fits && !(hasArrows && pane.rowHeight < ROW_FOR_ARROWS)) return;
  chooseRows(choice);
  scroll();
}

function showAllTimes() {
  for (const pane of panes) setWindow(pane, 0, span());
}

function reset() {
  chooseRows("all");
  for (const pane of panes) pane.scroll = 0;
  showAllTimes();
}

/** The times that some bars take, and a length of window in which their names can be read. */
function extentOf(pane, bars) {
  const timed = bars.filter((bar) => !pane.isInstant(bar));
  const legible = timed.map((bar) => (pane.right[bar] - pane.left[bar]) * pane.reach
    / Math.min(pane.reach / 6, pane.name(bar).length * 7.5 + 8));
  return {
    from: Math.min(...bars.map((bar) => pane.left[bar])),
    to: Math.max(...bars.map((bar) => pane.right[bar])),
    legible: timed.length ? Math.min(...legible) : span() / 50,
  };
}

function windowOver(extents) {
  const from = Math.min(...extents.map((each) => each.from));
  const to = Math.max(...extents.map((each) => each.to));
  const length = Math.max((to - from) * 1.3, Math.min(...extents.map((each) => each.legible)));
  return { from: (from + to - length) / 2, length };
}

/** The panes share a window, unless a pane's part of the finding would be a speck in it. */
function frameFinding() {
  const extents = new Map(panes.filter((pane) => pane.marked.length)
    .map((pane) => [pane, extentOf(pane, pane.marked)]));
  if (!extents.size) return redraw();
  const shared = windowOver([...extents.values()]);
  for (const pane of panes) {
    const own = extents.has(pane) ? windowOver([extents.get(pane)]) : shared;
    const { from, length } = own.length * 2 < shared.length ? own : shared;
    setWindow(pane, from, length);
  }
}

/** Brings the pinned task into view in every pane that shows it, and moves no more than it must. */
function revealPin() {
  const shows = (pane) => pane.lineOf.has(pane.row[pane.pinned]);
  if (!shows(view.pin.pane)) chooseRows("all");
  const holders = panes.filter(shows);
  let inView = true;
  for (const pane of holders) {
    pane.measure();
    const bar = pane.pinned, { x, y, w, h } = pane.box(bar, 0);
    if (y < AXIS || y + h > pane.height) pane.scrollTo([bar]);
    inView &&= x >= pane.gutter && x + w <= pane.width && (w >= 4 || pane.isInstant(bar));
  }
  if (inView) return redraw();
  const { from, length } = windowOver(holders.map((pane) => extentOf(pane, [pane.pinned])));
  for (const pane of panes) setWindow(pane, from, length);
}

/** Returns a function that puts the panes back as they are now. */
function savedCamera() {
  const { rows } = view;
  const saved =
    panes.map(({ from, to, scroll, shown, lineOf }) => ({ from, to, scroll, shown, lineOf }));
  return () => {
    view.rows = byId("rows").value = rows;
    panes.forEach((pane, index) => Object.assign(pane, saved[index]).measure());
    redraw();
  };
}

/** All panes leave the same room for names, so that their axes agree. */
function fitGutters() {
  const pen = subject().canvas.getContext("2d");
  pen.font = FONT;
  const longest =
    panes.flatMap((pane) => pane.rows).reduce((a, b) => b.length > a.length ? b : a, "");
  const gutter = clamp(pen.measureText(longest).width + 26, 56, Math.min(240, subject().width / 3));
  for (const pane of panes) pane.gutter = Math.round(gutter);
  redraw();
}

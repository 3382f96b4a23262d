const panes = [];
let pending = false, matches = [], match = -1;

const subject = () => panes.at(-1);
const span = () => Math.max(...panes.map((pane) => pane.span));

function redraw() {
  if (pending) return;
  pending = true;
  requestAnimationFrame(() => {
    pending = false;
    panes.forEach(paint);
  });
}

function setWindow(from, length) {
  length = clamp(length, span() * 1e-9, span());
  view.from = clamp(from, 0, span() - length);
  view.to = view.from + length;
  for (const pane of panes) pane.measure();
  unpin();
}

function zoom(factor, about = (view.from + view.to) / 2) {
  const length = view.to - view.from, wanted = clamp(length / factor, span() * 1e-9, span());
  setWindow(about - (about - view.from) * wanted / length, wanted);
}

function pan(pane, right, down) {
  for (const each of panes) each.scroll += down;
  setWindow(view.from + right / pane.scale, view.to - view.from);
}

function unpin() {
  Object.assign(byId("tip"), { className: "", hidden: true });
  redraw();
}

/** Brings bars into view, each pane's own, with some of what surrounds them. */
function goTo(barsOf) {
  const ends = panes.flatMap((pane) => barsOf(pane).map((b) => [pane.left[b], pane.right[b]]));
  for (const pane of panes) pane.scrollTo(barsOf(pane));
  if (!ends.length) return redraw();
  const from = Math.min(...ends.flat()), to = Math.max(...ends.flat());
  const longest = Math.max(...ends.map(([left, right]) => right - left));
  const length = Math.max((to - from) * 1.5, longest * 12) || span() / 50;
  if (length > span() * 0.6) setWindow(0, span());
  else setWindow((from + to - length) / 2, length);
}

const marked = (pane) => pane.marks[view.finding]?.bars ?? [];

function filterRows(only) {
  byId("only").checked = only;
  for (const pane of panes) pane.showRows(only ? marked(pane) : null);
}

function choose(finding) {
  view.finding = finding;
  [...byId("findings").children].forEach(
    (card, index) => card.classList.toggle("chosen", index === finding));
  byId("only").disabled = !marked(subject()).length;
  filterRows(false);
  if (!subject().scrollTo(marked(subject()))) filterRows(true);
  goTo(marked);
}

function reset() {
  filterRows(false);
  for (const pane of panes) pane.scroll = 0;
  setWindow(0, span());
}

function search() {
  const text = byId("search").value.trim().toLowerCase();
  const holds = (name) => name.toLowerCase().includes(text);
  for (const pane of panes) {
    pane.found = text ? new Set() : null;
    if (!text) continue;
    const rows = pane.rows.map(holds);
    for (let bar = 0; bar < pane.task.length; bar++) {
      if (rows[pane.row[bar]] || holds(pane.name(bar))) pane.found.add(bar);
    }
  }
  const names = panes.toReversed().flatMap((pane) => [...pane.found ?? []].map(pane.name, pane));
  const exact = names.filter((name) => name.toLowerCase() === text);
  [matches, match] = [[...new Set([...exact, ...names])], -1];
  const advice = matches.length ? "; Enter goes to the next" : "";
  byId("matches").replaceChildren(text && counted(matches.length, "task") + advice);
  redraw();
}

function nextMatch(backwards) {
  if (!matches.length) return;
  match = backwards ? (match > 0 ? match : matches.length) - 1 : (match + 1) % matches.length;
  view.hovered = matches[match];
  byId("matches").replaceChildren(`${number(match + 1, 9)} of ${number(matches.length, 9)}`);
  filterRows(false);
  goTo((pane) => pane.barOf.has(view.hovered) ? [pane.barOf.get(view.hovered)] : []);
}

function listenToPointer(pane, whyNot) {
  const { canvas } = pane;
  let drag = null;
  const hover = (event) => {
    const bar = pane.barAt(event.offsetX, event.offsetY), row = pane.rowAt(event.offsetY);
    const name = bar < 0 ? null : pane.name(bar);
    if (name !== view.hovered) redraw();
    view.hovered = name;
    const onName = event.offsetX < pane.gutter && row !== undefined;
    showTip(event, onName ? [pane.rows[row]] : bar >= 0 && describe(pane, bar, whyNot));
  };
  const pinned = () => byId("tip").className === "pinned";
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    const onThumb = event.offsetX > pane.width - MARGIN;
    drag = { x: event.clientX, y: event.clientY, moved: false, onThumb };
  };
  canvas.onpointermove = (event) => {
    if (!drag) return pinned() || hover(event);
    const right = drag.x - event.clientX, down = drag.y - event.clientY;
    if (!drag.moved && Math.hypot(right, down) < 4) return;
    Object.assign(drag, { x: event.clientX, y: event.clientY, moved: true });
    if (drag.onThumb) pan(pane, 0, -down * pane.shown.length * pane.rowHeight / pane.room);
    else pan(pane, right, down);
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.moved) {
      hover(event);
      byId("tip").className = view.hovered === null ? "" : "pinned";
    }
    drag = null;
  };
  canvas.onpointercancel = () => { drag = null; };
  canvas.onpointerleave = () => pinned() || unpin();
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? USUAL_ROW : 1, x = event.deltaX * unit, y = event.deltaY * unit;
    if (event.shiftKey || event.offsetX < pane.gutter) pan(pane, 0, y || x);
    else if (Math.abs(x) > Math.abs(y)) pan(pane, x, 0);
    else zoom(Math.exp(-y / (event.ctrlKey ? 100 : 400)), pane.time(event.offsetX));
  }, { passive: false });
}

function listenToControls() {
  byId("in").onclick = () => zoom(2);
  byId("out").onclick = () => zoom(0.5);
  byId("reset").onclick = reset;
  byId("search").oninput = search;
  byId("search").onkeydown = (event) => { if (event.key === "Enter") nextMatch(event.shiftKey); };
  byId("only").onchange = (event) => {
    filterRows(event.target.checked);
    goTo(marked);
  };
  for (const option of ["critical", "squeeze"]) {
    byId(option).onchange = (event) => {
      view[option] = event.target.checked;
      redraw();
    };
  }
  byId("stack").disabled = panes.length < 2;
  const move = (right, down) => () => pan(subject(), right, down);
  const keys = {
    "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5), 0: reset, Escape: unpin,
    "/": () => byId("search").focus(),
    ArrowLeft: move(-80, 0), ArrowRight: move(80, 0), ArrowUp: move(0, -80), ArrowDown: move(0, 80),
  };
  onkeydown = (event) => {
    if (event.target === byId("search") || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
}

/** All panes leave the same room for names, so that their axes agree. */
function fitGutters() {
  const pen = subject().canvas.getContext("2d");
  pen.font = FONT;
  const longest = panes.flatMap((pane) => pane.rows).reduce((a, b) => b.length > a.length ? b : a);
  const gutter = clamp(pen.measureText(longest).width + 26, 60, Math.min(240, subject().width / 4));
  for (const pane of panes) pane.gutter = Math.round(gutter);
  redraw();
}

async function start() {
  const text = atob(byId("data").textContent), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = await new Response(stream).json();
  for (const columns of data.panes) {
    const pane = new Pane(columns, element("canvas", ""));
    byId("panes").append(element("div", "pane", caption(pane), element("div", "surface", pane.canvas)));
    listenToPointer(pane, data.whyNot);
    panes.push(pane);
  }
  subject().isSubject = true;
  if (data.headline) {
    byId("headline").append(`${data.headline}.`);
    byId("headline").hidden = false;
    byId("stack").checked = true;
  }
  writeReport(data.report, choose);
  writeLegend(data.legend);
  listenToControls();
  fitGutters();
  new ResizeObserver(fitGutters).observe(subject().canvas.parentElement);
  reset();
  if (data.report.findings.length) choose(0);
  requestAnimationFrame(() => { document.body.dataset.ready = performance.now(); });
}

start().catch((error) => {
  byId("source").replaceChildren(`This browser cannot show the page, or it is damaged: ${error}`);
});

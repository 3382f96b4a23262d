// The keyboard. The help line in page.html names these keys.

const COMMANDS = {
  "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5), 0: reset,
  "/": () => { byId("search").focus(); byId("search").select(); },
  n: () => nextMatch(false), N: () => nextMatch(true),
  f: () => focusTab("finding"), m: () => focusTab("moved"), c: () => focusTab("critical"),
  "[": () => byId("before").focus(), "]": () => byId("after").focus(),
  t: () => (view.pin?.pane ?? subject()).canvas.focus(),
  Backspace: goBack,
  Escape: () => view.pin ? unpin() : clearSearch(),
};
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function pressKey(event) {
  const { key, target } = event;
  // Some keyboards need AltGr for brackets, and some systems report that as Ctrl and Alt.
  const isShortcut = event.metaKey
    || (event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph");
  if (target === byId("search") || isShortcut) return;
  const pane = panes.find(({ canvas }) => canvas === target);
  // Under the timelines and in the menu, the arrows belong to whatever has the focus.
  if (ARROWS[key] && !target.closest("footer, select")) {
    const [right, down] = ARROWS[key];
    if (event.shiftKey) walk(pane ?? subject(), right, down); else pan(80 * right, 80 * down);
  } else if (key === "Enter" && pane) {
    if (view.pin?.pane === pane) byId("facts").focus(); else walk(pane, 0, 0);
  } else if (COMMANDS[key]) COMMANDS[key]();
  else return;
  event.preventDefault();
}

/** Moves the pin along its queue or to the next queue. With no pin, it pins a task in view. */
function walk(pane, right, down) {
  const bar = pane.lineOf.has(pane.row[pane.pinned]) ? pane.pinned : undefined;
  let next = -1;
  if (bar === undefined) {
    next = pane.marked[0] ?? barInRows(pane, pane.lineOf.get(pane.rowAt(AXIS)), 1, pane.from);
  } else if (down) {
    const time = (pane.left[bar] + pane.right[bar]) / 2;
    next = barInRows(pane, pane.lineOf.get(pane.row[bar]) + down, down, time);
  } else if (pane.row[bar + right] === pane.row[bar]) {
    next = bar + right;
  }
  if (next >= 0) goTo(pane, next);
}

/** The bar nearest to `time` in the first row that has any, from the line `first` on. */
function barInRows(pane, first, down, time) {
  for (let line = first; line in pane.shown; line += down) {
    const bar = pane.barNear(pane.shown[line], time);
    if (bar >= 0) return bar;
  }
  return -1;
}

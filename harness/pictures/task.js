// One task: its tooltip, its details once it is pinned, and the trail of links that led to it.

/** For each link that was followed, a function that goes back. */
const trail = [];
const waitLists = {};
/** Why a task never runs, by its state. */
let whyNot = {};

function setUpTask(reasons) {
  whyNot = reasons;
  for (const side of ["before", "after"]) {
    waitLists[side] = new TaskList(byId(side), { follow: (bar) => follow(view.pin.pane, bar) });
  }
  byId("back").onclick = goBack;
  byId("unpin").onclick = unpin;
}

function pin(pane, bar) {
  const { before, spare } = waitsFor(pane, bar), after = waitedForBy(pane, bar);
  view.pin = { pane, bar, before, after };
  // A link among the details is about to go, and the focus must not go with it.
  if (byId("facts").contains(document.activeElement)) byId("facts").focus();
  showPinned(true);
  const side = panes.length > 1 ? pane.isSubject ? "after the change" : "before the change" : "";
  byId("pinned").replaceChildren(element("b", "", clipped(pane.name(bar), 300)), " ",
    element("span", "faint", side));
  const all = { ...fields(pane, bar), ...neighbours(pane, bar) };
  byId("facts").replaceChildren(...facts(pane, bar, all));
  byId("facts").scrollTop = 0;
  const when = (verb, times) => (other) =>
    pane.state[other] ? "never runs" : `${verb} ${number(times[other], 4)}`;
  const late = new Set(spare), ends = when("ends", pane.right);
  waitLists.before.show(pane, [...before, ...spare],
    (other) => late.has(other) ? `not needed: ${ends(other)}` : ends(other));
  waitLists.after.show(pane, after, when("starts", pane.left));
  byId("before-count").replaceChildren(spare.length ? `${number(before.length, 9)} of ` : "",
    counted(before.length + spare.length, "task"));
  byId("after-count").replaceChildren(counted(after.length, "task"));
  const unusual = unusualWaits(pane, bar);
  const rest = unusual.length > 3 ? [`And ${counted(unusual.length - 3, "more such wait")}.`] : [];
  const remarks = [...unusual.slice(0, 3), ...rest].join(" ");
  const onlyQueued = !before.length && !pane.state[bar] && pane.row[bar - 1] === pane.row[bar];
  byId("unusual").replaceChildren(remarks || (onlyQueued ? "Only its queue holds it back." : ""));
}

function unpin() {
  if (byId("task").contains(document.activeElement)) view.pin.pane.canvas.focus();
  view.pin = null;
  trail.length = 0;
  showPinned(false);
}

function showPinned(isPinned) {
  byId("task").hidden = !isPinned;
  byId("report").hidden = isPinned;
  byId("back").disabled = !trail.length;
  byId("tip").hidden = true;
  redraw();
}

function goTo(pane, bar) {
  pin(pane, bar);
  revealPin();
}

/** Goes to a task, and remembers the way back. */
function follow(pane, bar) {
  const was = view.pin, restoreCamera = savedCamera();
  const cursors = Object.values(waitLists).map((list) => [list, list.cursor]);
  trail.push(() => {
    if (was) pin(was.pane, was.bar); else unpin();
    for (const [list, cursor] of cursors) list.moveTo(cursor);
    restoreCamera();
  });
  goTo(pane, bar);
}

function goBack() {
  // The button is disabled at the start of the trail, and would then drop the focus.
  if (trail.length === 1 && document.activeElement === byId("back")) byId("facts").focus();
  trail.pop()?.();
}

const taskLink = (pane, bar) =>
  button("link", () => follow(pane, bar), clipped(pane.name(bar), 120));

function taskLinks(pane, bars, most) {
  const links = bars.slice(0, most).flatMap((bar) => [", ", taskLink(pane, bar)]).slice(1);
  const rest = bars.length > most ? ` and ${number(bars.length - most, 9)} more` : "";
  return element("span", "", ...links, rest);
}

/** The source comes early, and `op` last, since it may be long. */
function fields(pane, bar) {
  const { where, source, op, ...rest } = pane.details[pane.task[bar]] ?? {};
  const [left, right] = [pane.left[bar], pane.right[bar]];
  const path = pane.onPath.has(bar) ? ", on the critical path" : "";
  return {
    queue: pane.queue(bar),
    simulated: !pane.state[bar]
      && `${number(left)} to ${number(right)} (lasts ${number(right - left)})${path}`,
    moved: pane.hasMoved.has(bar) && movement(pane.name(bar)),
    where,
    source: source && element("code", "", source),
    ...rest,
    op,
  };
}

/** Links to the tasks that it is tied to other than by a wait. */
function neighbours(pane, bar) {
  const isQueued = pane.row[bar] < pane.queues;
  const beside = (other) => isQueued && pane.row[other] === pane.row[bar] && taskLink(pane, other);
  const tied = (lists) => {
    const bars = barsOfTasks(pane, rowOf(lists, pane.task[bar]));
    return bars.length > 0 && taskLinks(pane, bars, 24);
  };
  return {
    previous: beside(bar - 1), next: beside(bar + 1),
    needs: tied(pane.needs), "needed by": tied(pane.neededBy),
  };
}

/** A task's queue in the baseline and in the subject, or its start if the queue is the same. */
function movement(name) {
  const places = panes.filter((pane) => pane.barOf.has(name)).map((pane) => {
    const bar = pane.barOf.get(name);
    return { queue: pane.queue(bar), start: pane.state[bar] ? "never" : number(pane.left[bar], 4) };
  });
  const [was, now] = [places[0], places.at(-1)];
  return was.queue === now.queue
    ? `starts ${was.start} → ${now.start}` : `${was.queue} → ${now.queue}`;
}

function facts(pane, bar, { op, ...rest }) {
  const lines = Object.entries({ ...rest, op }).filter(([, value]) => value).map(
    ([field, value]) => element("tr", "", element("td", "faint", field), element("td", "", value)));
  return [element("div", "refuted", whyNot[pane.state[bar]] ?? ""), element("table", "", ...lines)];
}

function describe(pane, bar) {
  const all = fields(pane, bar);
  return [element("b", "", clipped(pane.name(bar), 1000)),
    ...facts(pane, bar, { ...all, op: all.op && clipped(all.op, 100) })];
}

function showTip(event, content) {
  const tip = byId("tip");
  tip.hidden = !content;
  if (!content) return;
  tip.replaceChildren(...content);
  tip.style.left = tip.style.top = "0";
  const place = (at, size, room) =>
    `${Math.max(0, at + size + 24 < room ? at + 14 : at - size - 14)}px`;
  const { offsetWidth, offsetHeight } = tip;
  tip.style.left = place(event.clientX, offsetWidth, innerWidth);
  tip.style.top = place(event.clientY, offsetHeight, innerHeight);
}

// Finding tasks by their names, their queues' names, or the names of their events.

let matches = [], match = -1;

function search() {
  const text = byId("search").value.trim().toLowerCase();
  for (const pane of panes) pane.found = text ? barsMatching(pane, text) : null;
  const names = panes.toReversed().flatMap((pane) => [...pane.found ?? []].map(pane.name, pane));
  const exact = names.filter((name) => name.toLowerCase() === text);
  [matches, match] = [[...new Set([...exact, ...names])], -1];
  byId("matches").replaceChildren(text && counted(matches.length, "task"));
  byId("next").hidden = !matches.length;
  if (text && view.critical) byId("critical").click();
  redraw();
}

function barsMatching(pane, text) {
  const holds = (name) => name.toLowerCase().includes(text);
  const rows = pane.rows.map(holds), tasks = pane.names.map(holds), found = new Set();
  pane.events.forEach((name, event) => {
    if (!holds(name)) return;
    for (const side of [pane.signallers, pane.waiters]) {
      for (const task of rowOf(side, event)) tasks[task] = true;
    }
  });
  pane.task.forEach((task, bar) => { if (tasks[task] || rows[pane.row[bar]]) found.add(bar); });
  return found;
}

function nextMatch(backwards) {
  if (!matches.length) return;
  match = backwards ? (match > 0 ? match : matches.length) - 1 : (match + 1) % matches.length;
  byId("matches").replaceChildren(`${number(match + 1, 9)} of ${number(matches.length, 9)}`);
  const pane = panes.findLast((each) => each.barOf.has(matches[match]));
  goTo(pane, pane.barOf.get(matches[match]));
}

function listenToSearch() {
  byId("search").oninput = search;
  byId("next").onclick = () => nextMatch(false);
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter" && matches.length) nextMatch(event.shiftKey);
    else if (event.key === "Escape") clearSearch();
    else return;
    // The timeline takes the focus, so that the next key is a command and not more text.
    event.preventDefault();
    (view.pin?.pane ?? subject()).canvas.focus();
  };
}

function clearSearch() {
  byId("search").value = "";
  search();
}

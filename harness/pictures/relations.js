// What a task waits for and what waits for it, from the plan's events.

/** A row of a list of lists. */
const rowOf = ({ starts, values }, index) => values.slice(starts[index], starts[index + 1]);

const barsOfTasks = (pane, tasks) =>
  [...new Set(tasks)].map((task) => pane.barOf.get(pane.names[task]));

/** Each wait's event, how many signals it takes, and the signallers in the order of their ends. */
function waitsOf(pane, bar) {
  const task = pane.task[bar];
  const counts = rowOf({ starts: pane.waits.starts, values: pane.waitCounts }, task);
  return rowOf(pane.waits, task).map((event, index) =>
    ({ event, needed: counts[index], signallers: rowOf(pane.signallers, event) }));
}

/** What ends last comes first, since it holds the task up. The `spare` come too late to matter. */
function waitsFor(pane, bar) {
  const waits = waitsOf(pane, bar);
  const releasing = ({ needed, signallers }) => {
    const first = signallers.slice(0, needed);
    return barsOfTasks(pane, first).some((each) => pane.state[each]) ? signallers : first;
  };
  const holding = new Set(barsOfTasks(pane, waits.flatMap(releasing)));
  return {
    before: [...holding].sort((a, b) => pane.right[b] - pane.right[a]),
    spare: barsOfTasks(pane, waits.flatMap((wait) => wait.signallers))
      .filter((each) => !holding.has(each)),
  };
}

function waitedForBy(pane, bar) {
  const tasks = rowOf(pane.signals, pane.task[bar]).flatMap((event) => rowOf(pane.waiters, event));
  return barsOfTasks(pane, tasks).sort((a, b) => pane.left[a] - pane.left[b]);
}

/** A sentence for each wait that is not simply for all the signals of its event. */
function unusualWaits(pane, bar) {
  return waitsOf(pane, bar).flatMap(({ event, needed, signallers }) => {
    const supply = signallers.length, name = clipped(pane.events[event], 80);
    if (needed === supply) return [];
    return needed < supply
      ? `Any ${number(needed, 9)} of the ${counted(supply, "signal")} of ${name} will do.`
      : `It needs ${counted(needed, "signal")} of ${name}, and the plan has ${number(supply, 9)}.`;
  });
}

// What a task waits for and what waits for it, from the plan's events.

/** A row of a list of lists. */
const rowOf = ({ starts, values }, index) => values.slice(starts[index], starts[index + 1]);

const barsOfTasks = (pane, tasks) =>
  [...new Set(tasks)].map((task) => pane.barOf.get(pane.names[task]));

/** The bars across a task's events: those on the `far` side of the events on its `near` side. */
function across(pane, bar, near, far) {
  return barsOfTasks(pane, rowOf(near, pane.task[bar]).flatMap((event) => rowOf(far, event)));
}

/** What ends last comes first, since that is what holds the task up. */
function waitsFor(pane, bar) {
  return across(pane, bar, pane.waits, pane.signallers)
    .sort((a, b) => pane.right[b] - pane.right[a]);
}

function waitedForBy(pane, bar) {
  return across(pane, bar, pane.signals, pane.waiters).sort((a, b) => pane.left[a] - pane.left[b]);
}

/** A sentence for each wait that is not simply for all the signals of its event. */
function unusualWaits(pane, bar) {
  const task = pane.task[bar], { starts } = pane.signallers;
  const counts = rowOf({ starts: pane.waits.starts, values: pane.waitCounts }, task);
  return rowOf(pane.waits, task).flatMap((event, index) => {
    const needed = counts[index], supply = starts[event + 1] - starts[event];
    const name = clipped(pane.events[event], 80);
    if (needed === supply) return [];
    return needed < supply
      ? `Any ${number(needed, 9)} of the ${counted(supply, "signal")} of ${name} will do.`
      : `It needs ${counted(needed, "signal")} of ${name}, and the plan has ${number(supply, 9)}.`;
  });
}

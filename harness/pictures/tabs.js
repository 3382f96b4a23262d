// The three lists under the timelines: the findings, what moved, and the critical path.

const TABS = ["finding", "moved", "critical"];
const stepLists = {};

function setUpTabs({ report, moved }) {
  const pane = subject();
  for (const tab of ["moved", "critical"]) {
    stepLists[tab] =
      new TaskList(byId(`${tab}-list`), { follow: (bar) => goTo(pane, bar), steps: true });
  }
  stepLists.moved.show(pane, pane.moved, (bar) => movement(pane.name(bar)));
  // An exposed wait is drawn beside its transfer, and adds no time of its own to the path.
  stepLists.critical.show(pane, pane.critical, (bar, step) => {
    const start = Math.max(pane.left[bar], pane.right[pane.critical[step - 1]] ?? 0);
    return `${number(start, 4)} to ${number(pane.right[bar], 4)}`;
  });
  const counts = { finding: report.findings.length, moved, critical: pane.critical.length };
  for (const tab of TABS) {
    byId(`${tab}-tab`).hidden = counts[tab] === null;
    byId(`${tab}-tab`).append(" ", element("span", "count", number(counts[tab] ?? 0, 9)));
    byId(`${tab}-tab`).onclick = () => openTab(tab);
  }
  if (!moved) byId("moved-about").replaceChildren("The tasks drawn in both keep their order.");
  if (pane.untimed) byId("critical-about").replaceChildren("The chain up to where the run stops.");
  // With no finding, the question is what changed. A warning has to be seen, though.
  const first = !counts.finding && !report.warnings.length && moved ? "moved" : "finding";
  byId("critical").onchange = ({ target }) => openTab(target.checked ? "critical" : first);
  if (counts.finding) view.finding = 0;
  openTab(first);
  if (!counts.finding && moved) bringRows("moved");
}

/** Shows a list, and brings what it lists into view. */
function openTab(tab) {
  if (byId(`${tab}-tab`).hidden) return;
  for (const each of TABS) {
    byId(`${each}-tab`).setAttribute("aria-pressed", each === tab);
    byId(`${each}-panel`).hidden = each !== tab;
  }
  view.critical = byId("critical").checked = tab === "critical";
  if (tab === "finding" && view.finding >= 0) return chooseFinding(view.finding);
  bringRows(tab);
  showAllTimes();
}

function focusTab(tab) {
  openTab(tab);
  byId(`${tab}-list`).focus();
}

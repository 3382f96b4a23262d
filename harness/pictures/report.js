const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${number(count, 9)} ${noun}${count === 1 ? "" : "s"}`;

/** The only way in which text enters the document. Strings become text nodes, never markup. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const places = (where) => Object.entries(where).slice(0, 4).map(
  ([name, place]) => element("div", "faint", `${name} is at ${place}`));

function writeReport(report, choose) {
  document.title = `${report.source}: ${report.verdict}`;
  byId("source").replaceChildren(report.source);
  byId("verdict").append(report.verdict);
  byId("verdict").className = report.verdict;
  for (const { claim, verdict, reason, covered, engines } of report.claims) {
    const by = engines.length ? ` [${engines.join(", ")}]` : "";
    byId("claims").append(element("tr", "", element("td", verdict, verdict),
      element("td", "", claim), element("td", "faint", (reason || covered) + by)));
  }
  for (const note of report.notes) byId("notes").append(element("li", "", `Note: ${note}`));
  for (const fact of report.assumptions) byId("notes").append(element("li", "", `Assumes: ${fact}`));
  report.findings.forEach((finding, index) => {
    const label = element("b", "refuted", (finding.accepted && "accepted: ") + finding.code);
    const card = element("div", "finding",
      element("button", "", label, finding.message),
      element("div", "", finding.accepted && `Reason: ${finding.accepted}`),
      ...finding.witness.map((step) => element("div", "step", step)),
      ...places(finding.where),
      element("div", "", finding.hint && `Hint: ${finding.hint}`));
    card.onclick = () => getSelection().isCollapsed && choose(index);
    byId("findings").append(card);
  });
  if (!report.findings.length) byId("findings").append(element("span", "faint", "None."));
  byId("warnings").hidden = !report.warnings.length;
  for (const { code, message, where } of report.warnings) {
    byId("warnings").append(element("div", "warning",
      element("b", "unknown", code), message, ...places(where)));
  }
}

function writeLegend(kinds) {
  kinds.forEach((kind, index) => {
    const swatch = element("i", "");
    swatch.style.background = PALETTE[index];
    byId("legend").append(element("span", "", swatch, kind));
  });
}

function caption(pane) {
  const tasks = pane.details.length;
  const facts = [`${counted(tasks, "task")} in ${counted(pane.queues, "queue")}`];
  facts.push(pane.untimed
    ? `stops at ${number(pane.end)} with ${number(pane.untimed, 9)} never run`
    : `makespan ${number(pane.end)}`);
  if (pane.uncosted === tasks) facts.push("each lasts 1");
  else if (pane.uncosted) facts.push(`${number(pane.uncosted, 9)} with no cost last 1`);
  return element("div", "caption",
    element("b", "", pane.title), element("span", "faint", pane.summary || facts.join(" · ")));
}

function describe(pane, bar, whyNot) {
  const [left, right, state] = [pane.left[bar], pane.right[bar], pane.state[bar]];
  const fields = { queue: pane.rows[pane.row[bar]] };
  if (!state) {
    const path = pane.onPath.has(bar) ? ", on the critical path" : "";
    fields.simulated = `${number(left)} to ${number(right)} (lasts ${number(right - left)})${path}`;
  }
  const lines = Object.entries({ ...fields, ...pane.details[pane.task[bar]] }).map(
    ([field, text]) => element("tr", "", element("td", "", field), element("td", "", text)));
  return [element("b", "", pane.name(bar).slice(0, 1000)),
    element("div", "refuted", whyNot[state] ?? ""), element("table", "", ...lines)];
}

function showTip(event, content) {
  const tip = byId("tip");
  tip.hidden = !content;
  if (!content) return;
  tip.replaceChildren(...content);
  tip.style.left = tip.style.top = "0";
  const place = (at, size, room) => `${Math.max(0, at + size + 24 < room ? at + 14 : at - size - 14)}px`;
  const { offsetWidth, offsetHeight } = tip;
  tip.style.left = place(event.clientX, offsetWidth, innerWidth);
  tip.style.top = place(event.clientY, offsetHeight, innerHeight);
}

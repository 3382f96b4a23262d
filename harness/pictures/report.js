// The report in words: the verdict, the claims, the findings, and the panes' captions.

function places(where, sources) {
  return Object.entries(where).flatMap(([name, place]) => [
    element("div", "faint", `${name} is at ${place}`),
    ...Object.hasOwn(sources, place) ? [element("div", "step", sources[place])] : [],
  ]);
}

function writeReport({ report, name, blame, sources, headline, comparison }) {
  document.title = `${name}: ${report.verdict}`;
  byId("source").replaceChildren(name);
  byId("source").title = report.source;
  byId("verdict").append(report.verdict);
  byId("verdict").className = report.verdict;
  for (const [id, sentence] of Object.entries({ headline, comparison })) {
    byId(id).append(`${sentence}.`);
    byId(id).hidden = !sentence;
  }
  for (const { claim, verdict, reason, covered, engines } of report.claims) {
    const by = engines.length ? ` [${engines.join(", ")}]` : "";
    byId("claims").append(element("tr", "", element("td", verdict, verdict),
      element("td", "", claim), element("td", "faint", (reason || covered) + by)));
  }
  for (const note of report.notes) byId("notes").append(element("li", "", `Note: ${note}`));
  for (const fact of report.assumptions) {
    byId("notes").append(element("li", "", `Assumes: ${fact}`));
  }
  byId("findings").append(
    ...report.findings.map((finding, index) => card(finding, index, blame[index], sources)));
  if (!report.findings.length) byId("findings").append(element("span", "faint", "No findings."));
  byId("warnings").hidden = !report.warnings.length;
  for (const { code, message, where } of report.warnings) {
    byId("warnings").append(element("div", "warning",
      element("b", "unknown", code), message, ...places(where, sources)));
  }
}

function card(finding, index, blame, sources) {
  const label = element("b", "refuted", (finding.accepted && "accepted: ") + finding.code);
  const { bars } = subject().marks[index];
  const line = (title, content) =>
    content ? [element("div", "", element("b", "", title), " ", content)] : [];
  const made = element("div", "finding",
    button("title", () => chooseFinding(index), label, finding.message),
    ...line("Reason:", finding.accepted),
    ...line("Cause:", blame.join("; ")),
    ...line("Tasks:", bars.length > 0 && taskLinks(subject(), bars, 24)),
    ...line("Hint:", finding.hint),
    ...finding.witness.map((step) => element("div", "step", step)),
    ...places(finding.where, sources));
  // The chosen card ignores clicks beside its title, so that its text can be selected.
  made.onclick = () => index === view.finding || chooseFinding(index);
  return made;
}

function chooseFinding(finding) {
  view.finding = finding;
  [...byId("findings").children].forEach(
    (each, index) => each.classList.toggle("chosen", index === finding));
  offerRows();
  bringRows("finding");
  frameFinding();
}

/** The menu of rows has only the choices that would show something. */
function offerRows() {
  for (const option of [...byId("rows").options].slice(1)) {
    option.hidden = option.disabled = !panes.some((pane) => ROW_CHOICES[option.value](pane).length);
  }
}

function writeLegend(kinds) {
  kinds.forEach((kind, index) => {
    const swatch = element("i", "");
    swatch.style.background = PALETTE[index];
    byId("legend").append(element("span", "", swatch, kind));
  });
  if (subject().moved.length) {
    byId("legend").append(element("span", "", element("i", "diamond"), "moved"));
  }
}

function caption(pane) {
  const tasks = pane.details.length;
  const figures = [`${counted(tasks, "task")} in ${counted(pane.queues, "queue")}`];
  figures.push(pane.untimed
    ? `stops at ${number(pane.end)} with ${number(pane.untimed, 9)} never run`
    : `makespan ${number(pane.end)}`);
  if (pane.uncosted === tasks) figures.push("each lasts 1");
  else if (pane.uncosted) figures.push(`${number(pane.uncosted, 9)} with no cost last 1`);
  const title = Object.assign(element("b", "", pane.title), { title: pane.path });
  return element("div", "caption", title,
    element("span", "faint", pane.summary || figures.join(" · ")));
}

// What is painted over the bars: findings, the critical path, and the pinned task with its waits.

/** More lines than this would hide the bars. The lists have them all. */
const MOST_LINES = 200;

// The faults are the subject's. The baseline shows only where the same tasks stood.
const findingColour = (pane, theme) => pane.isSubject ? theme.refuted : theme.ink;

/** The curves of the findings' arrows. Within a row, one arches away from the finding's middle. */
function arrowsOf(pane) {
  return pane.marks.flatMap(({ bars, links }, finding) => {
    const chosen = finding === view.finding;
    if (!chosen && !pane.isSubject) return [];
    const centre = bars.reduce((sum, bar) => sum + pane.row[bar], 0) / bars.length;
    return links.flatMap(({ source, target, verb }) => {
      const a = pane.box(source, 5), b = pane.box(target, 5);
      if (!a || !b || !(pane.isSubject || verb === "stood before")) return [];
      const level = a.y === b.y, dashed = verb === "stands behind" || verb === "stood before";
      let down = b.y > a.y;
      if (level) down = pane.row[source] === centre ? !dashed : pane.row[source] > centre;
      const from = { x: a.x + a.w / 2, y: a.y + (down ? a.h : 0) };
      const to = { x: b.x + b.w / 2, y: b.y + (level === down ? b.h : 0) };
      if (source === target) [from.x, to.x] = [from.x + 14, to.x - 14];
      const arch = level ? Math.min(34, pane.rowHeight * 0.7) * (down ? 1 : -1) : 0;
      const pull = { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 + arch };
      return [{ from, pull, to, verb, dashed, chosen }];
    });
  });
}

function paintMarks(frame, arrows) {
  const { pane, pen, theme } = frame, colour = findingColour(pane, theme);
  const alpha = (chosen) => chosen || view.finding < 0 ? 1 : 0.4;
  if (view.critical) paintPath(frame);
  if (view.pin?.pane === pane) paintWaits(frame, view.pin);
  pane.marks.forEach(({ bars }, finding) => {
    const chosen = finding === view.finding;
    if (!chosen && !pane.isSubject) return;
    pen.globalAlpha = alpha(chosen);
    for (const bar of bars) outline(frame, bar, colour, chosen ? 2 : 1.25);
  });
  for (const arrow of arrows) {
    pen.globalAlpha = alpha(arrow.chosen);
    paintArrow(pen, arrow, colour);
  }
  pen.globalAlpha = 1;
  outline(frame, pane.barOf.get(view.hovered), theme.ink, 1.5);
  outline(frame, pane.pinned, theme.accent, 2.5, 2);
}

function outline({ pane, pen }, bar, colour, thickness, gap = 0) {
  const box = pane.box(bar, 5);
  Object.assign(pen, { strokeStyle: colour, lineWidth: thickness });
  if (box) pen.strokeRect(box.x - gap, box.y - gap, box.w - 1 + 2 * gap, box.h + 2 * gap);
}

/** A line from the end of one bar to the start of another, or to the end of an exposed wait. */
function join({ pane, pen }, earlier, later) {
  const a = pane.box(earlier, 0), b = pane.box(later, 0);
  if (!a || !b) return;
  pen.beginPath();
  pen.moveTo(a.x + a.w, a.y + a.h / 2);
  pen.lineTo(clamp(a.x + a.w, b.x, b.x + b.w), b.y + b.h / 2);
  pen.stroke();
}

/** Joins the path where it goes from one queue to another. */
function paintPath(frame) {
  const { pane, pen, theme } = frame, path = pane.critical, hops = [];
  const [from, to] = [pane.time(pane.gutter), pane.time(frame.width)];
  for (let step = 1; step < path.length; step++) {
    const [earlier, later] = [path[step - 1], path[step]];
    const inView = pane.left[later] >= from && pane.right[earlier] <= to;
    if (inView && pane.row[earlier] !== pane.row[later]) hops.push([earlier, later]);
  }
  Object.assign(pen, { strokeStyle: theme.ink, lineWidth: 1.25 });
  if (hops.length <= MOST_LINES) for (const hop of hops) join(frame, ...hop);
}

function paintWaits(frame, { bar, before, after }) {
  frame.pen.globalAlpha = 0.6;
  for (const [others, areEarlier] of [[before, true], [after, false]]) {
    for (const other of others.slice(0, MOST_LINES)) {
      outline(frame, other, frame.theme.accent, 1);
      if (areEarlier) join(frame, other, bar); else join(frame, bar, other);
    }
  }
  frame.pen.globalAlpha = 1;
}

function paintArrow(pen, { from, pull, to, dashed }, colour) {
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.6 });
  pen.setLineDash(dashed ? [4, 3] : []);
  pen.beginPath();
  pen.moveTo(from.x, from.y);
  pen.quadraticCurveTo(pull.x, pull.y, to.x, to.y);
  pen.stroke();
  pen.setLineDash([]);
  const back = Math.atan2(pull.y - to.y, pull.x - to.x);
  pen.beginPath();
  pen.moveTo(to.x, to.y);
  for (const side of [back - 0.42, back + 0.42]) {
    pen.lineTo(to.x + 9 * Math.cos(side), to.y + 9 * Math.sin(side));
  }
  pen.fill();
}

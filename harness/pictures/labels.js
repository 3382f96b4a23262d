// Labels for arrows, and for the tasks in question whose bars are too small to hold their names.

const LABEL = 15, MOST_LABELS = 40;

const overlap = (a, b) => a.x < b.x + b.w && b.x < a.x + a.w && a.y < b.y + b.h && b.y < a.y + a.h;
const middle = ({ x, y, w, h }) => ({ x: x + w / 2, y: y + h / 2 });

/** A label covers no other label and no bar in question. One with no room is left out. */
function placeLabels({ pane, pen, theme, width, height }, arrows) {
  const area =
    { x: pane.gutter + 2, y: AXIS + 1, w: width - pane.gutter - 10, h: height - AXIS - 2 };
  const boxes = [...new Set([pane.pinned, ...pane.marked])]
    .map((bar) => ({ bar, ...pane.box(bar, 5) }))
    .filter((box) => overlap(box, area)).slice(0, MOST_LABELS);
  const curves = arrows.filter((arrow) => arrow.chosen).slice(0, MOST_LABELS);
  const curvePoints = curves.flatMap((arrow) => [0.1, 0.3, 0.5, 0.7, 0.9].map(
    (share) => ({ ...along(arrow, share), w: 1, h: 1 })));
  const labels = [];

  const place = (words, anchor, more) => {
    const text = shortened(pen, words, area.w - 10), w = pen.measureText(text).width + 10;
    let best = null;
    for (const spot of spotsAround(anchor, w, area)) {
      if (best && spot.distance >= best.cost) break;
      if (labels.some((o) => overlap(o, spot)) || boxes.some((o) => overlap(o, spot))) continue;
      const cost = spot.distance + 12 * barsUnder(pane, spot)
        + 14 * curvePoints.filter((point) => overlap(point, spot)).length;
      if (!best || cost < best.cost) best = { ...spot, cost };
    }
    if (best) labels.push({ ...best, text, anchor, ...more });
  };

  const colour = findingColour(pane, theme);
  for (const box of boxes) {
    const left = Math.max(box.x, pane.gutter), right = Math.min(box.x + box.w, width);
    const seen = { ...box, x: left, w: right - left }, name = pane.name(box.bar);
    if (holdsName(pen, seen, name)) continue;
    place(name, middle(seen),
      { bar: box.bar, box, colour: box.bar === pane.pinned ? theme.accent : colour });
  }
  for (const arrow of curves) {
    const anchor = along(arrow, 0.5);
    // Arrows that cross say the same thing once.
    const said = labels.some((o) => o.text === arrow.verb
      && Math.hypot(o.anchor.x - anchor.x, o.anchor.y - anchor.y) < 40);
    if (!said && overlap({ ...anchor, w: 1, h: 1 }, area)) place(arrow.verb, anchor, { colour });
  }
  return labels;
}

function along({ from, pull, to }, share) {
  const at = (axis) =>
    (1 - share) ** 2 * from[axis] + 2 * share * (1 - share) * pull[axis] + share ** 2 * to[axis];
  return { x: at("x"), y: at("y") };
}

/** Places for a label within `area`, the nearest first. */
function spotsAround(anchor, w, area) {
  const spots = [];
  for (let down = -60; down <= 60; down += 4) {
    for (const right of [0, 0.3, -0.3, 0.6, -0.6, 0.9, -0.9, 1.3, -1.3]) {
      const x = clamp(anchor.x + (right - 0.5) * w, area.x, area.x + area.w - w);
      const y = clamp(anchor.y + down - LABEL / 2, area.y, area.y + area.h - LABEL);
      const distance = Math.hypot((x + w / 2 - anchor.x) * 0.6, y + LABEL / 2 - anchor.y);
      spots.push({ x, y, w, h: LABEL, distance });
    }
  }
  return spots.sort((a, b) => a.distance - b.distance);
}

/** How many of a few points of a label lie on a bar. */
function barsUnder(pane, { x, y, w, h }) {
  const points = [y + 1, y + h - 1].flatMap((down) => [[x + w / 4, down], [x + w * 0.75, down]]);
  return points.filter(([right, down]) => {
    const box = pane.box(pane.barAt(right, down));
    return box && box.y < down && down < box.y + box.h;
  }).length;
}

/** An arrow's label is filled. A name is framed, and has a line to its bar. */
function paintLabels({ pen, theme }, labels) {
  pen.lineWidth = 1;
  for (const label of labels.filter(({ box }) => box)) {
    const { anchor, box } = label, from = middle(label);
    pen.strokeStyle = label.colour;
    pen.beginPath();
    pen.moveTo(from.x, from.y);
    pen.lineTo(anchor.x, clamp(from.y, box.y, box.y + box.h));
    pen.stroke();
  }
  for (const { text, x, y, w, h, box, colour } of labels) {
    Object.assign(pen, { strokeStyle: colour, fillStyle: box ? theme.paper : colour });
    pen.beginPath();
    pen.roundRect(x, y, w, h, box ? 3 : h / 2);
    pen.fill();
    pen.stroke();
    pen.fillStyle = box ? theme.ink : theme.paper;
    pen.fillText(text, x + 5, y + h / 2 + 0.5);
  }
}

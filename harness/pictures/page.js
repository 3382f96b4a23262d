// Reads the data and puts the page together.

function listenToControls() {
  byId("in").onclick = () => zoom(2);
  byId("out").onclick = () => zoom(0.5);
  byId("reset").onclick = reset;
  byId("rows").onchange = ({ target }) => {
    chooseRows(target.value);
    for (const pane of panes) pane.scrollTo(ROW_CHOICES[target.value](pane));
  };
  byId("squeeze").onchange = ({ target }) => {
    view.squeeze = target.checked;
    redraw();
  };
  listenToSearch();
  addEventListener("keydown", pressKey);
  matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
}

function addPane(columns) {
  const canvas = Object.assign(element("canvas", ""), { tabIndex: 0 });
  canvas.setAttribute("role", "application");
  canvas.setAttribute("aria-label",
    `${columns.title}. Enter pins a task; Shift and the arrows move the pin.`);
  const pane = new Pane(columns, canvas);
  byId("panes").append(element("div", "pane", caption(pane), element("div", "surface", canvas)));
  listenToPointer(pane);
  panes.push(pane);
}

async function readData() {
  const text = atob(byId("data").textContent), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

async function start() {
  const data = await readData();
  data.panes.forEach(addPane);
  subject().isSubject = true;
  byId("stack").disabled = panes.length < 2;
  byId("stack").checked = Boolean(data.headline);
  writeReport(data);
  writeLegend(data.legend);
  listenToControls();
  offerRows();
  fitGutters();
  new ResizeObserver(fitGutters).observe(subject().canvas.parentElement);
  reset();
  setUpTask(data.whyNot);
  setUpTabs(data);
  requestAnimationFrame(() => { document.body.dataset.ready = performance.now(); });
}

start().catch((error) => {
  byId("source").replaceChildren(`This browser cannot show the page, or it is damaged: ${error}`);
});

// The pointer and the wheel on a timeline.

function listenToPointer(pane) {
  const { canvas } = pane;
  let drag = null;
  const hover = (event) => {
    const bar = pane.barAt(event.offsetX, event.offsetY), row = pane.rowAt(event.offsetY);
    const name = bar < 0 ? null : pane.name(bar);
    if (name !== view.hovered) redraw();
    view.hovered = name;
    const onName = event.offsetX < pane.gutter && row !== undefined;
    showTip(event, onName ? [pane.rows[row]] : bar >= 0 && describe(pane, bar));
  };
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    const onThumb = event.offsetX > pane.width - MARGIN;
    drag = { x: event.clientX, y: event.clientY, moved: false, onThumb };
  };
  canvas.onpointermove = (event) => {
    if (!drag) return hover(event);
    const right = drag.x - event.clientX, down = drag.y - event.clientY;
    if (!drag.moved && Math.hypot(right, down) < 4) return;
    Object.assign(drag, { x: event.clientX, y: event.clientY, moved: true });
    if (drag.onThumb) pan(0, -down * pane.shown.length * pane.rowHeight / pane.room);
    else pan(right, down);
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.moved) {
      const bar = pane.barAt(event.offsetX, event.offsetY);
      if (bar < 0) unpin(); else pin(pane, bar);
    }
    drag = null;
  };
  canvas.onpointercancel = () => { drag = null; };
  canvas.onpointerleave = () => {
    view.hovered = null;
    byId("tip").hidden = true;
    redraw();
  };
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const unit = event.deltaMode ? USUAL_ROW : 1, x = event.deltaX * unit, y = event.deltaY * unit;
    const share = (event.offsetX - pane.x(pane.from)) / pane.reach;
    if (event.shiftKey || event.offsetX < pane.gutter) pan(0, y || x);
    else if (Math.abs(x) > Math.abs(y)) pan(x, 0);
    else zoom(Math.exp(-y / (event.ctrlKey ? 100 : 400)), share);
  }, { passive: false });
}

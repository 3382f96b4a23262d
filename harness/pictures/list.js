// A list of links to tasks. Only the rows in sight exist, so its length costs nothing.

const LIST_ROW = 21;

class TaskList {
  /** `follow` is given a bar. A list that `steps` follows each row that the keys reach. */
  constructor(box, { follow, steps }) {
    Object.assign(this,
      { box, follow, steps, bars: [], cursor: -1, sheet: element("div", "sheet") });
    box.append(this.sheet);
    box.onscroll = () => this.render();
    box.onkeydown = (event) => this.press(event);
    box.onclick = ({ target }) => {
      const row = target.closest(".row");
      if (row) this.moveTo(Number(row.getAttribute("aria-posinset")) - 1, true);
    };
    new ResizeObserver(() => this.render()).observe(box);
  }

  /** `noteOf` is given a bar and its index, and returns the words beside its name. */
  show(pane, bars, noteOf) {
    Object.assign(this, { pane, bars, noteOf, cursor: this.steps || !bars.length ? -1 : 0 });
    this.sheet.style.height = `${bars.length * LIST_ROW}px`;
    this.box.scrollTop = 0;
    this.render();
  }

  render() {
    const { box, bars } = this, first = Math.max(0, Math.floor(box.scrollTop / LIST_ROW) - 20);
    const last = Math.min(bars.length, first + 40 + Math.ceil(box.clientHeight / LIST_ROW));
    this.sheet.replaceChildren(...bars.slice(first, last).map((_, at) => this.row(first + at)));
    box.setAttribute("aria-activedescendant", this.cursor < 0 ? "" : `${box.id}-${this.cursor}`);
  }

  row(index) {
    const bar = this.bars[index], name = clipped(this.pane.name(bar), 300);
    const note = this.noteOf(bar, index);
    const link = element("span", "link", Object.assign(element("bdi", "", name), { dir: "ltr" }));
    const row = element("div", "row", link, element("span", "faint", note));
    Object.assign(row, { id: `${this.box.id}-${index}`, title: `${name}\n${note}` });
    row.style.top = `${index * LIST_ROW}px`;
    row.setAttribute("role", "option");
    row.setAttribute("aria-posinset", index + 1);
    row.setAttribute("aria-setsize", this.bars.length);
    row.setAttribute("aria-selected", index === this.cursor);
    return row;
  }

  moveTo(index, follows = this.steps) {
    if (!this.bars.length) return;
    const { box } = this, top = (this.cursor = clamp(index, 0, this.bars.length - 1)) * LIST_ROW;
    box.scrollTop = clamp(box.scrollTop, top + LIST_ROW - box.clientHeight, top);
    this.render();
    if (follows) this.follow(this.bars[this.cursor]);
  }

  press(event) {
    const { cursor } = this, page = Math.max(1, Math.floor(this.box.clientHeight / LIST_ROW) - 1);
    const index = {
      ArrowDown: cursor + 1, ArrowUp: cursor - 1, PageDown: cursor + page, PageUp: cursor - page,
      Home: 0, End: Infinity, Enter: cursor,
    }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    this.moveTo(index, this.steps || event.key === "Enter");
  }
}

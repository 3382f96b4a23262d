"""A page of `show` in a browser, used as a person would."""

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

from schedproof import show, verify
from schedproof.pictures.layout import lay_out
from schedproof.pictures.page import page
from tests.support.browsers import evaluate

_PAINTED_TEXT = """((pane, pen = pane.canvas.getContext("2d"), texts = []) => {
    pen.fillText = (text, x, y) => texts.push({text, x, y, w: pen.measureText(text).width});
    paint(pane);
    delete pen.fillText;
    paint(pane);
    return texts.filter(({text, x, y}) => text && x > pane.gutter && y > AXIS && y < pane.height);
})(panes.at(arguments[0]))"""


class Tab:
    def __init__(self, browser, file):
        self.browser, self.file = browser, file

    def open(self, subject, against=None, headline=""):
        """Draws plans as they are."""
        layouts = {"Before": lay_out(against)} if against else {}
        layouts["After"] = lay_out(subject)
        self.file.write_bytes(page(verify(subject, against, engine="graph"), layouts, headline))
        self.load()

    def show(self, subject, against=None):
        show(subject, against, output=self.file, engine="graph")
        self.load()

    def load(self):
        self.browser.get(self.file.as_uri())
        self.await_page()

    def await_page(self):
        self.until(lambda: self.js("document.body.dataset.ready"))

    def until(self, condition):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def js(self, expression, *arguments):
        """The value after the next frame is painted."""
        return evaluate(self.browser, expression, *arguments)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return self.js(
            "[...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def press(self, *keys):
        """Types into whatever has the focus."""
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def shift(self, key):
        chain = ActionChains(self.browser, duration=0)
        chain.key_down(Keys.SHIFT).send_keys(key).key_up(Keys.SHIFT).perform()

    def wheel(self, x, y, turn):
        """Zooms, and waits until it has."""
        before, origin = self.window, ScrollOrigin.from_viewport(x, y)
        ActionChains(self.browser, duration=0).scroll_from_origin(origin, 0, turn).perform()
        self.until(lambda: self.window != before)

    @property
    def window(self):
        return self.js("[subject().from, subject().to]")

    @property
    def queues(self):
        """The rows that are not hidden."""
        return self.js("subject().shown.map((row) => subject().rows[row])")

    @property
    def pinned(self):
        return self.js("byId('task').hidden ? null : byId('pinned').firstChild.textContent")

    def middle_of(self, task):
        box = self.js("subject().box(subject().barOf.get(arguments[0]))", task)
        corner = self.js("subject().canvas.getBoundingClientRect().toJSON()")
        return tuple(round(corner[at] + box[at] + box[size] / 2) for at, size in ("xw", "yh"))

    def in_view(self, task):
        """Whether the subject's timeline has the task on its canvas."""
        return self.js(
            """((pane, box = pane.box(pane.barOf.get(arguments[0]))) => !!box && box.y >= AXIS
                && box.y + box.h <= pane.height && box.x >= pane.gutter && box.x < pane.width
            )(subject())""",
            task,
        )

    def point_at(self, task):
        chain = ActionChains(self.browser, duration=0)
        chain.w3c_actions.pointer_action.move_to_location(*self.middle_of(task))
        return chain

    def hover(self, task):
        self.point_at(task).perform()
        return self.find("#tip").text

    def painted(self, pane=-1):
        """Each text among a pane's bars, with its `x`, `y` and `w`."""
        return self.js(_PAINTED_TEXT, pane)

    def words(self, pane=-1):
        return {each["text"] for each in self.painted(pane)}

    def pixels(self, colour, pane=-1):
        """How many pixels of a pane have this colour."""
        return self.js(
            """(({width, height}, pen) => new Uint32Array(
                pen.getImageData(0, 0, width, height).data.buffer
            ).filter((pixel) => pixel === arguments[0]).length)(
                panes.at(arguments[1]).canvas, panes.at(arguments[1]).canvas.getContext("2d"))""",
            int.from_bytes(bytes([*colour, 255]), "little"),
            pane,
        )

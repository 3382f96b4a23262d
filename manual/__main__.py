"""Rewrites the manual's generated pages. `make reference` runs this."""

from manual.pages import GENERATED, text_of

for page in GENERATED:
    page.write_text(text_of(page), encoding="utf-8")

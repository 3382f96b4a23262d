"""The manual builds with MkDocs in strict mode."""

import re

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

from tests.support.shared import ROOT


def built(site, **settings):
    with (ROOT / "mkdocs.yml").open("rb") as file:
        build(load_config(file, site_dir=str(site), **settings))
    return site


def one_page(folder, text):
    (folder / "docs").mkdir()
    (folder / "docs/index.md").write_text(text)
    (folder / "CHANGELOG.md").write_text("# Changelog\n\n## 1.0\n\n[Home](docs/index.md#home)\n")
    (folder / "train.py").write_text("print('hello')\n")
    return built(folder / "site", docs_dir=str(folder / "docs"), nav=["index.md", "changelog.md"])


def test_the_manual_builds_and_loads_nothing_from_another_host(tmp_path):
    site = built(tmp_path)
    assert (site / "changelog.html").exists()
    remote = re.compile(r"""(?:\bsrc=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//\S+""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert [found for file in files for found in remote.findall(file.read_text("utf-8"))] == []


def test_a_link_that_leaves_the_docs_leads_to_a_copy(tmp_path):
    site = one_page(tmp_path, "# Home\n\n[a](../train.py) [b](../CHANGELOG.md#10)\n")
    page = (site / "index.html").read_text("utf-8")
    assert 'href="repository/train.py.txt"' in page
    assert 'href="changelog.html#10"' in page
    assert (site / "repository/train.py.txt").read_text() == "print('hello')\n"


@pytest.mark.parametrize("target", ["#nowhere", "../gone.py"])
def test_a_dead_link_fails_the_build(tmp_path, target):
    with pytest.raises(Abort, match="1 warnings in strict mode"):
        one_page(tmp_path, f"# Home\n\n[a]({target})\n")

"""MkDocs hooks. Pages are written to read as files, so some link to files outside docs/.

The site gets a copy of each such file, and the links are pointed at the copies.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from pymdownx.slugs import slugify

#: A fenced block, which is passed over, or the file of a link that stays in the repository.
_LINK = re.compile(r"^```.*?^```|(?<=\]\()(?!\w+:)(?P<file>[^)#\s]+)", re.M | re.S)


def on_config(config: MkDocsConfig) -> None:
    # The anchors that GitHub makes, so that one link serves both.
    config.mdx_configs.setdefault("toc", {})["slugify"] = slugify(case="lower")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = Path(config.docs_dir).resolve()
    outside = {docs.parent / "CHANGELOG.md"}
    for page in files.documentation_pages():
        links = (link["file"] for link in _LINK.finditer(page.content_string))
        outside.update((_folder_of(page) / link).resolve() for link in links if link)
    for path in sorted(outside):
        if path.is_file() and not path.is_relative_to(docs):
            files.append(File.generated(config, _address(path, docs), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, **_: Any) -> str:
    docs = Path(config.docs_dir).resolve()

    def moved(link: re.Match[str]) -> str:
        if not link["file"]:
            return link[0]
        address = _address((_folder_of(page.file) / link["file"]).resolve(), docs)
        return Path(os.path.relpath(address, Path(page.file.src_uri).parent)).as_posix()

    return _LINK.sub(moved, markdown)


def _folder_of(file: File) -> Path:
    return Path(str(file.abs_src_path)).parent


def _address(path: Path, docs: Path) -> str:
    """Where the site has a file. One from outside ends in .txt, so that a browser shows it."""
    if path.is_relative_to(docs):
        return path.relative_to(docs).as_posix()
    if path == docs.parent / "CHANGELOG.md":
        return "changelog.md"
    return f"repository/{path.relative_to(docs.parent).as_posix()}.txt"

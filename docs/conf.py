"""The manual as a site, which scripts/docs builds from the repository's root."""

import re

project = "slurmgate"
root_doc = "README"
include_patterns = ["*.md", "docs/**.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click", "sphinxcontrib.mermaid"]
html_theme = "furo"
html_title = "slurmgate"
html_show_copyright = False

myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]
suppress_warnings = ["misc.highlighting_failure"]

default_role = "literal"  # docstrings quote names as Markdown does
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True, "imported-members": True}
python_use_unqualified_type_names = True


def add_sidebar(app, page, text):
    """List the pages in the order of the README's tables. Sphinx warns of any that is left out."""
    if page == root_doc:
        rows = re.findall(r"(?m)^\|.*", text[0])
        pages = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", "\n".join(rows)))
        text[0] += "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def setup(app):
    app.connect("source-read", add_sidebar)

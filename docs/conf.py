"""Sphinx's settings, for `make docs`."""

import re
import textwrap
from importlib import metadata

project, release = "Tenure", metadata.version("tenure")
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_title, html_show_copyright = "furo", f"Tenure {release}", False
myst_heading_anchors = 4
default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True, "member-order": "bysource"}
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 90

FENCE = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)


def _directive(fence):
    return f".. code-block:: {fence[1]}\n\n{textwrap.indent(fence[2], '   ')}"


def _convert_examples(app, what, name, obj, options, lines):
    """A docstring's examples are fenced as in Markdown, and autodoc reads reStructuredText."""
    lines[:] = FENCE.sub(_directive, "\n".join(lines)).split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", _convert_examples)

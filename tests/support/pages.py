"""Reads the HTML of a lowered function back into text, and has a program that tries to break it."""

from html.parser import HTMLParser

MARKUP = "</pre></script></title><img src=x onerror=\"window.hacked=1\"><b id='x'>&amp;{0}"
# Markup in its docstring, a comment, a label, an error message in the IR, and its name.
HOSTILE = f'''\
import numpy as np
TABLE = {{{MARKUP!r}: np.ones(6)}}
def größe(x):
    """{MARKUP}
    <script>window.hacked = 1</script>"""
    if x[0] > 5:  # {MARKUP}
        raise ValueError({MARKUP!r})
    return np.sort(x) * TABLE[{MARKUP!r}]
größe.__name__ = {MARKUP!r}
'''
HOSTILE_FILE = "<img src=x onerror='window.hacked=1'> é & \"q\".py"


class Page(HTMLParser):
    """`source` and `ir` have the text of each stage's panes, by the name of the stage."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.scripts = set(), set(), 0
        self.source, self.ir = {}, {}
        self._stage = self._pane = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        self.scripts += tag == "script"
        if tag == "summary":
            self._stage = None
        if tag == "pre":
            self._pane = self.source if ("class", "tenfold-source") in attributes else self.ir
            self._pane[self._stage] = ""

    def handle_endtag(self, tag):
        self._pane = None if tag == "pre" else self._pane

    def handle_data(self, data):
        self._stage = self._stage or data
        if self._pane is not None:
            self._pane[self._stage] += data

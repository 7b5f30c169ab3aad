"""Reads an HTML page as a browser would, for tests of what it shows and holds."""

from html.parser import HTMLParser


class Page(HTMLParser):
    """A page's elements, its text with that of its charts, and its tables by caption."""

    def __init__(self, html):
        super().__init__()
        self.source = html.decode() if isinstance(html, bytes) else html
        self.elements, self.tables, self.headings = [], {}, []
        self._words, self._open, self._rows = [], None, []
        self.feed(self.source)
        self.text = " ".join("".join(self._words).split())

    def count(self, tag):
        return sum(name == tag for name, _ in self.elements)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        self._open = tag
        self._words.append("" if tag == "code" else " ")
        if tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")
        elif tag == "h2":
            self.headings.append("")

    def handle_endtag(self, tag):
        self._open = "h2" if self._open == "span" and self._in_heading() else None

    def handle_data(self, data):
        if self._open != "style":
            self._words.append(data)
        if self._open == "caption":
            self._rows = self.tables[data] = []
        elif self._open in ("td", "th"):
            self._rows[-1][-1] += data
        elif self._open == "h2":
            self.headings[-1] += data.strip()

    def _in_heading(self):
        return self.elements[-2][0] == "h2"

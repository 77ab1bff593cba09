"""The file that `rdmatrace report` writes."""

import json
from html.parser import HTMLParser

MOST_BYTES = 10_000_000


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path = path
        self.elements = []
        self.data = None
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.data is None and self.elements and self.elements[-1][1].get("id") == "data":
            self.data = json.loads(data)

    def items(self, key):
        return self.data[key]["items"]

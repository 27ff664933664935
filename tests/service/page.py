"""A page of the dashboard, as a browser without JavaScript gets it."""

from html.parser import HTMLParser

HOSTILE = "é 名\"'><x-evil onload=1>{{7*7}}&lt;?a=1#%"


class Page(HTMLParser):
    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        assert response.headers["content-type"].startswith("text/html")
        self.tags, self._texts = [], []
        self.feed(response.text)
        self.text = " ".join(" ".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        self._texts.append(data)

    def all(self, attribute):
        return [tag[attribute] for tag in self.tags if attribute in tag]

    def by_id(self, name):
        return next(tag for tag in self.tags if tag.get("id") == name)

    @property
    def faulty(self):
        return [tag["id"] for tag in self.tags if "aria-invalid" in tag]

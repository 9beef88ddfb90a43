"""The result of a watch."""

import html
import json
import re
from dataclasses import dataclass
from typing import Any

from . import _native


@dataclass(frozen=True)
class Finding:
    """One leak. `file` and `line` are the innermost line of the user's own code, if it is known."""

    cause: str
    holder: str
    file: str | None
    line: int | None
    source: str | None
    fix: str
    tensor_bytes: int


class GrowthReport:
    def __init__(
        self, account: _native.Account, rank: int | None = None, title: str = "your loop", **more: object
    ) -> None:
        self._title = title
        self._native, unwatched = account.report(), account.unwatched
        self._data: dict[str, Any] = json.loads(self._native.to_json()) | {"unwatched": unwatched, "rank": rank} | more
        for finding in self._data["findings"]:
            own = re.search(r"\brank (\d+)$", finding["process"] or "")
            finding["rank"] = int(own[1]) if own else rank
        self.verdict: str = self._data["verdict"]
        self.grows: bool = self._data["grows"]
        self.steps: int = self._data["steps"]
        self.notes: list[str] = self._data["notes"]
        self.unwatched = unwatched
        fields = Finding.__dataclass_fields__
        self.findings = [Finding(**{name: each[name] for name in fields}) for each in self._data["findings"]]

    def to_json(self) -> str:
        return json.dumps(self._data)

    def to_html(self) -> str:
        """A page with charts and the findings, as one file that loads nothing."""
        return self._native.to_html(self._title)

    def _repr_html_(self) -> str:
        # The text shows even where a notebook that is not trusted runs no scripts.
        source = html.escape(self.to_html())
        page = f'<iframe sandbox="allow-scripts" srcdoc="{source}" width="100%" height="700"></iframe>'
        return f"<pre>{html.escape(str(self))}</pre><details open><summary>Charts</summary>{page}</details>"

    def __str__(self) -> str:
        headline, _, rest = self._native.to_text().partition("\n")
        return "".join([f"{headline}\n", *(f"  not watched: {each}\n" for each in self.unwatched), rest])

    __repr__ = __str__

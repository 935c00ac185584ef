"""Splitting pasted text into commands, documents and tables. A plain file is read the same way."""

import re
from functools import lru_cache
from typing import TextIO

from tenure.election.lock.annotation import LEADER
from tenure.inspection.evidence import Capture
from tenure.inspection.sources.files.commands import PROGRAM, Command, parse_command
from tenure.inspection.sources.files.cursor import Cursor
from tenure.inspection.sources.files.documents import Document, parse_json, parse_yaml
from tenure.inspection.sources.files.exports import KEPT, Export
from tenure.inspection.sources.files.output import Output, PathResult
from tenure.inspection.sources.files.printed import described, event_rows, lease_rows, pod_rows
from tenure.inspection.sources.logs.quoting import quote_of
from tenure.inspection.sources.scopes import relevant

MAX_DOCUMENT = 256 << 20

TOOL = rf"(?:sudo |\w+=\S+ )?(?:[\w./]*/)?(?:{PROGRAM} [a-z-]|(?:curl|cat) )"
# Any command may follow these prompts. Vaguer prompts, such as `#`, need a known tool next.
SHELL = r"\$ |(?:\([\w.-]+\) )?(?:\[[\w.-]+@[^\]\n]+\]|[\w.-]+@[\w.-]+:[^\s$#]*)[$#]|PS \S+>"
SIGNS = "$#%>\u276f"
PROMPT = (
    rf"{SHELL}|{PROGRAM} (?:-|get |logs |describe |exec |rsh )|\u279c [^\n]{{0,80}}? {TOOL}"
    rf'|(?:[^\n"{SIGNS}]{{0,100}}+[{SIGNS}]|\+) *{TOOL}'
)
KEYS = "apiVersion|kind|items|metadata|spec|data"
RECORD_KEYS = "holderIdentity|acquireTime|leaseDuration(?:Seconds)?"
FENCE = r"\{(?:code[^}\n]*|noformat)\}|```"
# The margin is a ticket's indentation or an e-mail's quoting.
START = re.compile(
    rf"""\n(?P<margin>[ \t>]{{0,40}}+)(?:{FENCE})?(?:
      (?P<yaml>(?:-[ ])?(?:{KEYS}):\s)
    | (?P<json>\{{[ ]*\n | \[\s*\{{\s*"(?:{KEYS})"
        | \{{[ ]*"(?:{KEYS}|{RECORD_KEYS})"(?!:"Event","apiVersion":"audit))
    | (?P<export>\[\s*\{{\s*")
    | (?P<annotation>"?{re.escape(LEADER)}"?:[ ])
    | (?P<table>(?:NAMESPACE\s+)?NAME[ \t]+(?:HOLDER[ \t]+AGE|READY)\s)
    | (?P<description>Name:[ \t]+\S+[\s>]+(?:Namespace|Labels):)
    | (?P<dumped>====[ ]START[ ]logs[ ])
    | (?P<refusal>Error[ ]from[ ]server)
    | (?P<prompt>(?-x:{PROMPT}))
    )""",
    re.VERBOSE,
)
LINE_END = re.compile(r"(?<![\\`])\n|(?<=``)\n")
DUMPED_END = re.compile("==== END logs ")
EXPORT_END = re.compile(r'\n(?![ \t>]*[\n{}\[\]",\d])')
# kubectl does not indent the lines of a container's termination message.
OPEN_MESSAGE = re.compile(r"\n {6}Message: (?!(?s:.*)\n {6}Exit Code:)")
MESSAGE_END = re.compile(rf"\n[ \t>]*(?:Exit Code:|Events:|{SHELL})")


@lru_cache(maxsize=64)
def _end_of(block: str, margin: str) -> re.Pattern[str]:
    """Return a pattern for the first line that cannot belong to a block of this kind."""
    blank, key = r"[ \t>]*\n", r"(?!error:)(?:- )?[a-z]\w*:\s"
    ends = {
        "yaml": rf"\n(?!{blank}|{margin}(?:[ \t]|{key}|#(?! *{TOOL}| HELP| TYPE)))",
        "json": rf'\n(?:(?!{blank}|{margin}(?:[ \t"}}\]]|\{{ *\n))|(?<=\n{margin}\}}\n)(?=.*\{{))',
        "annotation": rf"\n(?!{margin}[ \t])",
        "table": rf"\n(?!{margin}[a-z0-9][\w./:-]*[ \t][^\n]{{0,500}}\d[smhdy]\b)",
        "description": rf"\n(?!{blank}|{margin}(?:[ \t]|(?!Name:)[A-Z][\w -]*:\s))",
    }
    return re.compile(ends[block])


class Paste:
    """Reads one text block by block, and gives each block to the `Output` of its command."""

    def __init__(
        self, result: PathResult, name: str, file: TextIO, kind: str | None = None
    ) -> None:
        """`kind` is that of the file's objects, if the file's place in a bundle shows it."""
        self._result, self._name, self._cursor = result, name, Cursor(file)
        self._relevant = relevant(result.evidence.scope)
        self.output = Output(result, name, Command(kind=kind))
        self.usable = False
        self._after_document = self._answered = False

    def read(self) -> None:
        while True:
            for piece in self._cursor.until(START):
                self._text(piece)
            if not (start := self._cursor.match):
                break
            block, margin = start.lastgroup or "", start["margin"]
            if block == "prompt":
                self._command(margin)
            elif block == "dumped":
                self._dumped_log()
            elif block == "export":
                self._export()
            elif block == "refusal":
                self._refusal()
            else:
                self._block(block, margin)
        self._close_part(last=True)

    def _close_part(self, *, last: bool) -> None:
        """`last` means that its command has no more output."""
        output = self.output
        output.close()
        self.usable |= output.usable
        self._answered |= output.usable
        asked = output.command.verb == "logs" or output.command.kind in ("Lease", "Event")
        if last and asked and output.command.verb and output.has_text and not self._answered:
            self._result.silent.append(f"the output at {output.source.name}")
        self._answered &= not last

    def _text(self, piece: str) -> None:
        if self._after_document and piece.strip("-. \t\r\n"):
            self._next_part()
        self.output.text(piece)

    def _next_part(self, name: str = "", command: Command | None = None) -> None:
        """Go on in a capture of its own, since a ticket's parts may be from different days."""
        old, self._after_document = self.output, False
        if not command and (old.pod_lists or self._result.is_dump):
            return
        self._close_part(last=bool(command))
        capture = old.source.capture
        if old.usable and capture.started_at is None:
            self._result.parts.append(capture := Capture())
        self.output = Output(self._result, name or old.source.name, command or old.command, capture)

    def _export(self) -> None:
        export, line = Export(), self._cursor.line
        for rest in export.read(self._cursor.until(EXPORT_END, skip=1)):
            self.output.text(rest)
        self.output.text(export.lines())
        if export.wanted > KEPT:
            self._result.gap(
                f"{self._name}: only {KEPT:,} entries were read; export a shorter time"
            )
        elif export.wanted and not export.closed:
            self._result.gap(f"{self._name}:{line}: a JSON array is cut short; export it again")

    def _take(self, end: re.Pattern[str], skip: int = 1) -> str:
        """Return the text from the cursor to `end`, or nothing if that text is over the limit."""
        pieces, size, line = [], 0, self._cursor.line
        for piece in self._cursor.until(end, skip=skip):
            size += len(piece)
            if size <= MAX_DOCUMENT:
                pieces.append(piece)
            else:
                pieces.clear()
        if size > MAX_DOCUMENT:
            self._result.gap(
                f"{self._name}:{line}: a document is over {MAX_DOCUMENT >> 20} MiB; "
                "collect one namespace at a time"
            )
        return "".join(pieces)

    def _command(self, margin: str) -> None:
        name = f"{self._name}:{self._cursor.line}"
        command = parse_command(re.sub(r"[\\`]\n>?", " ", self._take(LINE_END)[:4096]))
        self._next_part(name, command)
        if (
            command.verb == "get"
            and command.kind in ("Lease", "Pod")
            and command.output in (None, "wide")
        ):
            # grep drops a table's header, so rows are read straight after the command.
            self._table(_dedent(self._take(_end_of("table", margin), 0), margin), command.kind)

    def _refusal(self) -> None:
        line = self._take(LINE_END)
        if self.output.command.verb in ("get", "describe"):
            self._result.gap(f"{self.output.source.name}: the command failed: {quote_of(line)}")
        else:
            self.output.text(line)

    def _dumped_log(self) -> None:
        """Read a dump's log as plain text, since a pod may log things that look like objects."""
        self._result.is_dump = True
        self._result.evidence.pods_listed.update(*self.output.pod_lists)
        self.output.pod_lists.clear()
        for piece in self._cursor.until(DUMPED_END, skip=1):
            self.output.text(piece)

    def _block(self, block: str, margin: str) -> None:
        line = self._cursor.line
        text = _dedent(self._take(_end_of(block, margin)), margin)
        while block == "description" and OPEN_MESSAGE.search(text):
            text += "\n" + _dedent(self._take(MESSAGE_END, 0), margin)
            if not self._cursor.match or "Exit Code:" not in self._cursor.match[0]:
                break
            text += "\n" + _dedent(self._take(_end_of(block, margin)), margin)
        text = re.sub(rf"\A(?:{FENCE})", "", text)
        if text.endswith(("{code}", "{noformat}", "```")):
            text = re.sub(rf"(?:{FENCE})\Z", "", text)
        bundled = self.output.command.kind and not self.output.command.verb
        wanted = bool(
            block in ("table", "description")
            or bundled
            or any(each.search(text) for each in self._relevant)
        )
        if wanted and self.output.has_text:
            self._next_part()
        self._after_document |= wanted
        if block == "table":
            self._table(text, "Lease" if "HOLDER" in text.partition("\n")[0] else "Pod")
        elif block == "description":
            self._description(text)
        elif not wanted:
            # An object of an irrelevant kind is dropped unparsed. Other text may still be a log.
            self.output.text("" if "apiVersion" in text else f"\n{text}")
        elif block == "json":
            document = parse_json(text)
            self._document(document, line)
            if document.rest.strip():
                self._cursor.put_back(document.rest.removeprefix("\n"))
        elif block == "yaml":
            # `cat a.yaml b.yaml` adds no separator, so a repeated first key starts a document.
            first_key = text.partition(":")[0]
            for part in [text] if "-" in first_key else re.split(rf"\n(?={first_key}:)", text):
                self._document(parse_yaml(part), line)
                line += part.count("\n") + 1
        else:
            found = parse_yaml(text.rstrip(", "))
            record = found.value.get(LEADER) if isinstance(found.value, dict) else None
            self._document(parse_json(record) if isinstance(record, str) else found, line)

    def _document(self, document: Document, line: int) -> None:
        if document.problem:
            self._result.gap(
                f"{self._name}:{line + document.line}: a document cannot be read to its end "
                f"({document.problem}); collect it again with kubectl get -o yaml"
            )
        self.output.document(document.value, whole=not document.problem)

    def _table(self, text: str, kind: str) -> None:
        command = self.output.command
        namespaced = text.startswith("NAMESPACE") or command.all_namespaces
        if kind == "Lease" and text:
            self.output.usable = self._result.listed_locks = True
            rows = lease_rows(text, command, namespaced=namespaced)
        else:
            rows = pod_rows(text, command)
        for row in rows:
            self.output.partial_object(row)

    def _description(self, text: str) -> None:
        text = "\n".join(map(str.rstrip, text.split("\n")))
        obj, cut = described(text, self.output.command)
        if obj:
            self.output.partial_object(obj)
            self.output.text(event_rows(text, obj))
            self.output.has_text = False
        if obj and cut:
            what = f"{obj['kind'].lower()} {obj['metadata']['name']}"
            where = f" -n {ns}" if (ns := obj["metadata"]["namespace"]) else ""
            self._result.gap(
                f"{self.output.source.name}: describe cut the leader record short; "
                f"collect kubectl get {what}{where} -o yaml",
                hides_elections=False,
            )


def _dedent(text: str, margin: str) -> str:
    if ">" in margin:
        text = re.sub(r"\n[> ]+(?=\n|\Z)", "\n", text)
    return text.replace(f"\n{margin}", "\n")[1:] if margin else text[1:]

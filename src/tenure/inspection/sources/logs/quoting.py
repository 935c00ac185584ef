"""Quoting a line by the parts of it that are recognised. Any other part may be a secret."""

import re
from functools import lru_cache

from tenure.inspection.clues import Hint
from tenure.inspection.sources.logs.symptoms import ERRORS, HOST, NEIGHBOURS, OWN_REASONS, SPAN
from tenure.text import clip

DETAIL_LIMIT, QUOTE_LIMIT = 240, 320
OMITTED = "..."

NAME = r'"[\w.:@/#-]{1,253}"'
LOCKS = r"(?:leases|configmaps|endpoints)"
TIME = r"\d{4}-[\d:.TZ+-]{1,35}"
# What helps a reader, beside the wordings that show a cause. No phrase may match free text.
PHRASES = [
    rf'(?:(?:Get|Put|Post|Patch) "?|cannot reach )https?://{HOST}(?:"|(?=: | |$))',
    rf"/namespaces/[a-z0-9-]{{1,63}}/{LOCKS}/[\w.:-]{{1,253}}",
    rf"\b(?:dial|read|write) (?:tcp|udp)(?: {HOST}(?:->{HOST})?(?=: ))?|\b(?:connect|read): ",
    rf"(?:Operation cannot be fulfilled on )?{LOCKS}[.a-z8]* {NAME}(?: not found| already exists)?",
    rf'cannot [a-z]+ (?:resource {NAME}|{LOCKS})(?: in API group "[\w.-]*")?',
    rf"(?:in the namespace|webhook|ValidatingAdmissionPolicy|with binding) (?:{NAME}|'[\w.-]+')",
    rf"(?<=forbidden: )[\w.:@-]{{1,253}} cannot [a-z]+ {LOCKS}[.a-z8]*",
    r"\bin namespace [a-z0-9-]{1,63}",
    r"(?:is )?[Ff]orbidden|denied (?:the )?request|unable to create new content|\(HTTP \d{3}\)",
    r"Internal (?:Server Error|error occurred)|not found|marked as 'end of term'",
    r"context (?:deadline exceeded|canceled)|timed out(?: waiting for the condition)?|i/o timeout",
    r"(?:net/http: )?(?:TLS handshake timeout|request canceled)|Client\.Timeout exceeded|http2: ",
    r"client rate limiter Wait returned an error|the server (?:has received|was unable to return)",
    r"certificate has expired or is not yet valid|(?:certificate signed by )?unknown authority",
    rf"current time {TIME} is (?:before|after) {TIME}|certificate is valid for",
    r"tls: failed to verify certificate|Unable to authenticate the request",
    r"invalid bearer token|token (?:has expired|is not valid yet)",
    rf"(?:took|expected-duration|delay)={SPAN}|(?:leader )?election lost|last error",
    r"Error from server(?: \([A-Za-z]{1,30}\))?|Unable to connect to the server",
    r"and has asked us to try again(?: later)?|doesn't have a resource type|connection timed out",
    r"etcdserver: |mvcc: database space exceeded|request is too large|while awaiting headers",
    r"its certificate is not trusted|TLS failed|the host name does not resolve",
    r"the connection closed before an answer|the answer was cut off",
    r"it names '[\w.:-]{0,300}'",
]
# A wording's wildcards stand for text that is not understood, so only the rest is quoted.
WORDINGS = [
    *(wording for _, wording in (*ERRORS, *OWN_REASONS)),
    *(wording for sign in NEIGHBOURS if sign is not Hint.SIGNAL for _, wording in NEIGHBOURS[sign]),
]
KNOWN = [
    re.compile(part)
    for wording in (*PHRASES, *WORDINGS)
    for part in re.split(r"\.\*\??|\.\{1,\d+\}", wording)
]
# A URL's user, path and query can each be a credential.
URL = re.compile(r"""://(?:\S*@)?([^\s/?#"]*)[^\s"]*""")
JOINT = re.compile(r'[\s:,."()]{0,4}')


@lru_cache(maxsize=256)
def quote_of(text: str, wording: str = "", limit: int = QUOTE_LIMIT) -> str:
    """Return an elector's `wording`, followed by the known phrases in `text`, the line's rest."""
    if not text:
        return clip(wording, limit)
    text = text[: 10 * limit].partition(". This Role fixes it")[0]
    text = URL.sub(r"://\1", text.replace('\\"', '"').rstrip())
    spans = sorted(found.span() for known in KNOWN for found in known.finditer(text))
    quote, done = wording, 0
    for start, end in (*spans, (len(text), len(text))):
        between = text[done:start]
        quote = quote + between if JOINT.fullmatch(between) else f"{quote.rstrip()} {OMITTED} "
        quote, done = quote + text[max(start, done) : end], max(end, done)
    return clip(quote.strip(), limit)


def detail_of(error: str) -> str:
    """Quote an error alone. A refusal by RBAC starts at its user."""
    return quote_of(error[max(error.find('User "'), 0) :], limit=DETAIL_LIMIT)

"""Which failures do not fail a run: those listed as known, and perhaps those of precision."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from gradwire.checker.findings import Finding, Kind
from gradwire.checker.judging import Verdict
from gradwire_ops.catalog.declaring.declaration import MODES
from gradwire_ops.errors import InvalidRequestError, quoted
from gradwire_ops.oracle.check import PRECISION

# A failure's heading, of which all but the op may be left out.
_HEADING = re.compile(
    rf"(?:WRONG\s+)?(?P<subject>[^\s:]+)(?:\s+(?P<mode>{'|'.join(MODES)}))?"
    r"(?:\s+on\s+(?P<layout>dense|coo|csr))?(?:\s*:\s*(?P<hint>[^()]+?))?"
    rf"(?:\s*\((?P<severity>{PRECISION})?(?:;?\s*\d+ cases?)?\))?"
)


class Known(NamedTuple):
    """An accepted failure. What it leaves as `None` may be anything."""

    text: str
    subject: str
    mode: str | None
    layout: str | None
    hint: str | None
    severity: str | None

    def covers(self, kind: Kind) -> bool:
        return all(getattr(self, part) in (None, getattr(kind, part)) for part in Kind._fields)


@dataclass(frozen=True)
class Acceptance:
    known: tuple[Known, ...] = ()
    ignores_precision: bool = False

    def knows(self, finding: Finding) -> bool:
        is_failure = finding.smallest.verdict is Verdict.WRONG
        return is_failure and any(known.covers(finding.kind) for known in self.known)

    def fails(self, finding: Finding) -> bool:
        ignored = self.ignores_precision and finding.kind.severity == PRECISION
        return finding.smallest.verdict is Verdict.WRONG and not ignored and not self.knows(finding)

    def mended(self, subject: str, findings: Iterable[Finding]) -> list[Known]:
        """The known failures of an op that was checked, and does not have them."""
        kinds = [finding.kind for finding in findings if self.knows(finding)]
        return [k for k in self.known if k.subject == subject and not any(map(k.covers, kinds))]


def known_from_lines(text: str) -> tuple[Known, ...]:
    """A heading on each line, as `gradwire check` prints them. `#` starts a comment."""
    known = []
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip():
            match = _HEADING.fullmatch(entry)
            if match is None:
                raise InvalidRequestError(
                    f"line {number}: {quoted(entry)} is not OP [MODE] [on LAYOUT] [: HINT], "
                    "as in 'sum grad on csr: constant fill'"
                )
            known.append(Known(entry, **match.groupdict()))
    return tuple(known)


class _Reported(msgspec.Struct):
    op: str
    verdict: str
    case: dict[str, Any]
    hint: str | None
    layout: str | None = None
    severity: str | None = None


class _Report(msgspec.Struct):
    findings: list[_Reported]


def known_from_report(text: str) -> tuple[Known, ...]:
    """Every failure in what `gradwire check --json` printed."""
    try:
        findings = msgspec.json.decode(text, type=_Report).findings
    except msgspec.DecodeError as error:
        raise InvalidRequestError(f"it is not the output of check --json: {error}") from None
    return tuple(
        Known(
            f"{f.op} {f.case.get('mode')}", f.op, f.case.get("mode"), f.layout, f.hint, f.severity
        )
        for f in findings
        if f.verdict == Verdict.WRONG
    )

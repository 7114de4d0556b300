"""Add up a report's cases as their producer does, with a test that was tried again counted once."""

from collections import Counter
from collections.abc import Iterable, Mapping

from attrs import define, field

from slurmgate.model.result import Failure

MAX_FAILURES = 100  # how many failures are named; all are counted
MAX_NAME = 300

# Names are remembered to tell a second try from another test. A forgotten one hides no failure.
_MAX_REMEMBERED = 100_000


@define
class Case:
    """A <testcase>, or a failure that a suite reports outside any."""

    attributes: Mapping[str, str] = field(factory=dict)
    message: str | None = None  # None unless it failed
    skipped: bool = False
    # Surefire's other tries, by the attribute of the suite that may count them.
    tries: Counter[str] = field(factory=Counter)

    @property
    def key(self) -> int:
        return hash((self.attributes.get("classname"), self.attributes.get("name")))

    def failure(self) -> Failure:
        get = self.attributes.get
        parts = dict.fromkeys((get("classname"), get("name")))  # CTest repeats it
        name = ".".join(filter(None, parts)) or "(the suite)"
        file, line = get("file", "")[:300] or None, _number(get("line")) or None
        return Failure(name[:MAX_NAME], (self.message or "").strip(), file, line)


@define
class Counts:
    """What a suite and the suites in it come to."""

    total: int = 0
    failed: int = 0
    skipped: int = 0
    failures: list[Failure] = field(factory=list)
    tries: Counter[str] = field(factory=Counter)  # failures that are not a test's last word
    flaky: list[str] = field(factory=list)  # the tests that passed only on a rerun

    def add(self, other: "Counts") -> None:
        self.total += other.total
        self.failed += other.failed
        self.skipped += other.skipped
        self.failures += other.failures[: MAX_FAILURES - len(self.failures)]
        self.tries += other.tries
        self.add_flaky(other.flaky)

    def add_flaky(self, names: Iterable[str]) -> None:
        self.flaky = [*self.flaky, *names][:MAX_FAILURES]


@define
class _Suite:
    declared: Mapping[str, int]
    name: str
    is_reframe: bool
    counts: Counts = field(factory=Counts)
    repeats: int = 0  # cases with no mark that a namesake follows
    recovered: dict[int, str] = field(factory=dict)  # tests that passed after such a case, by key

    def note_rerun(self, case: Case, is_repeat: bool) -> None:
        """Remember a case that passed and may have failed before. It changes no count."""
        self.recovered.pop(case.key, None)
        if case.message is None and not case.skipped and case.attributes.get("name"):
            if case.tries:
                self.counts.add_flaky([case.failure().name])
            elif is_repeat and len(self.recovered) < MAX_FAILURES:
                self.recovered[case.key] = case.failure().name


@define
class _Run:
    """The cases of one of ReFrame's runs, by key."""

    number: int
    counts: Counts
    cases: Counter[int] = field(factory=Counter)
    failed: Counter[int] = field(factory=Counter)
    not_begun: Counter[int] = field(factory=Counter)

    def is_retry_of(self, earlier: "_Run") -> bool:
        """Whether it has every case that failed, and no other but those that waited for one.

        `--reruns` writes the same suites but repeats every case, and any failure then stands.
        """
        return (
            0 < earlier.counts.failed == earlier.failed.total()
            and self.counts.total == self.cases.total()
            and earlier.failed <= self.cases <= earlier.failed + earlier.not_begun
        )


class Tally:
    """Takes suites and cases in the report's order, and keeps a bounded amount of them."""

    def __init__(self) -> None:
        self._suites = [_Suite({}, "", is_reframe=False)]
        self._unmarked: set[int] = set()
        self._run: _Run | None = None
        self._earlier: _Run | None = None  # held back until it is known whether a retry follows

    def open_suite(self, attributes: Mapping[str, str]) -> None:
        name = attributes.get("name", "")[:100]
        number = self._earlier.number + 1 if self._earlier else 0
        if name != f"ReFrame run {number}" or attributes.get("package") != "reframe":
            self._release_earlier_run()
            number = 0
        is_reframe = name == f"ReFrame run {number}" and attributes.get("package") == "reframe"
        if self._run:  # ReFrame nests no suites
            raise ValueError("it has a suite inside a run of ReFrame")
        names = attributes.keys() & {"tests", "failures", "errors"}
        suite = _Suite({n: _number(attributes[n]) for n in names}, name, is_reframe)
        self._suites.append(suite)
        self._run = _Run(number, suite.counts) if is_reframe else None
        self._unmarked.clear()

    def add_case(self, case: Case) -> None:
        suite, key, failed = self._suites[-1], case.key, case.message is not None
        # ReFrame marks no skips, but gives no time to a case that it never began.
        not_begun = suite.is_reframe and case.attributes.get("time") == "0" and not failed
        suite.counts.total += 1
        suite.counts.failed += failed
        suite.counts.skipped += (case.skipped or not_begun) and not failed
        if failed and len(suite.counts.failures) < MAX_FAILURES:
            suite.counts.failures.append(case.failure())
        if case.tries and (failed or not case.skipped):
            suite.counts.tries += case.tries
        if self._run and len(self._run.cases) < _MAX_REMEMBERED:
            self._run.cases[key] += 1
            self._run.failed[key] += failed
            self._run.not_begun[key] += not_begun
        failed_before = self._run and self._earlier and self._earlier.failed[key] and not not_begun
        suite.note_rerun(case, bool(failed_before) if self._run else key in self._unmarked)
        suite.repeats += key in self._unmarked
        if len(self._unmarked) >= _MAX_REMEMBERED:
            self._unmarked.clear()
        (self._unmarked.discard if failed or case.skipped else self._unmarked.add)(key)

    def close_suite(self) -> None:
        run, self._run = self._run, None
        if run is None:
            self._release_earlier_run()
        suite = self._suites.pop()
        _apply_declared(suite)
        if run is None:
            self._suites[-1].counts.add(suite.counts)
        else:
            if self._earlier and run.is_retry_of(self._earlier):
                _withdraw_retried(self._earlier, run)
                run.counts.add_flaky(suite.recovered.values())
            self._release_earlier_run()
            self._earlier = run
        self._unmarked.clear()

    def finish(self) -> Counts:
        self._release_earlier_run()
        return self._suites[0].counts

    def _release_earlier_run(self) -> None:
        if self._earlier:
            self._suites[-1].counts.add(self._earlier.counts)
        self._earlier = None


def _apply_declared(suite: _Suite) -> None:
    """Correct the count of a suite's cases by what its own attributes say."""
    counts, declared = suite.counts, suite.declared
    if declared.get("tests", counts.total) < counts.total and not suite.is_reframe:
        # pytest-rerunfailures leaves a case with no mark for each failed try, and so does an
        # interrupted test. Others, such as Surefire, can declare fewer tests than they ran.
        counts.total -= suite.repeats
        counts.add_flaky(suite.recovered.values())
        if suite.name == "pytest":
            counts.total = max(min(counts.total, declared["tests"]), counts.failed + counts.skipped)
    # A suite can declare errors that no case shows, as when its set-up failed.
    unexplained = (max(declared.get(n, 0) - counts.tries[n], 0) for n in ("failures", "errors"))
    counts.failed = max(counts.failed, sum(unexplained))


def _withdraw_retried(earlier: _Run, retry: _Run) -> None:
    counts = earlier.counts
    counts.total -= retry.cases.total()
    counts.skipped -= (retry.cases - earlier.failed).total()
    counts.tries["failures"] += counts.failed
    counts.failed, counts.failures = 0, []


def _number(text: str | None) -> int:
    try:
        return max(int((text or "").strip()[:12]), 0)
    except ValueError:
        return 0

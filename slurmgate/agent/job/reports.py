"""Masks secrets in JUnit reports, whose failure messages are quoted in slurmgate's own records."""

import codecs
import contextlib
import os
import stat
from typing import Iterable, Iterator, List, Sequence

from .. import artifacts, files
from .masking import Masker

# A UTF-16 report begins with a byte order mark, or with "<".
_UTF_16 = {
    b"\xff\xfe": "utf-16-le",
    b"<\0": "utf-16-le",
    b"\xfe\xff": "utf-16-be",
    b"\0<": "utf-16-be",
}


def mask(work: str, patterns: Sequence[str], values: Iterable[str]) -> bool:
    """Mask the reports, removing any that cannot be rewritten. True if no secret is left."""
    secrets = [spelling for value in values for spelling in _as_xml(value)]
    if not secrets:
        return True
    found = list(artifacts.walk(work, patterns))
    cleaned = [_clean(work + "/" + path, secrets) for path, kind, _ in found if kind == "file"]
    return all(cleaned)


def _clean(path: str, secrets: List[str]) -> bool:
    with contextlib.suppress(OSError), _writable(os.path.dirname(path)):
        try:
            _rewrite(path, Masker(secrets))
        except OSError:
            files.remove(path)
        return True
    return False


@contextlib.contextmanager
def _writable(folder: str) -> Iterator[None]:
    """Make a folder writable for a while, since the workload may have made it read-only."""
    folder = files.native(folder)
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    if mode & stat.S_IWUSR:
        yield
        return
    os.chmod(folder, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.chmod(folder, mode)


def _as_xml(value: str) -> List[str]:
    """List the forms in which the usual XML writers escape the value."""
    text = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    forms = {value} | {
        text.replace('"', quote).replace("'", apostrophe).replace("\t", tab)
        for quote in ('"', "&quot;", "&#34;")
        for apostrophe in ("'", "&apos;", "&#39;", "&#x27;")
        for tab in ("\t", "&#9;", "&#09;", "&#x9;")
    }
    narrow = {
        form.encode(encoding, "xmlcharrefreplace").decode("utf-8", "surrogateescape")
        for form in forms
        for encoding in ("ascii", "latin-1")
    }
    return sorted(forms | narrow)


def _rewrite(path: str, masker: Masker) -> None:
    masked = os.path.join(os.path.dirname(path), files.unique(".masked-"))
    try:
        with files.regular_file(path) as source, open(files.native(masked), "xb") as target:
            wide = _UTF_16.get(os.pread(source, 2, 0))
            pieces: Iterable[bytes] = iter(lambda: os.read(source, 1 << 20), b"")
            if wide:
                pieces = _recode(_masked(_recode(pieces, wide, "utf-8"), masker), "utf-8", wide)
            else:
                pieces = _masked(pieces, masker)
            target.writelines(pieces)
        os.rename(files.native(masked), files.native(path))
    finally:
        files.remove(masked)


def _masked(pieces: Iterable[bytes], masker: Masker) -> Iterator[bytes]:
    yield from map(masker.feed, pieces)
    yield masker.feed(b"", last=True)


def _recode(pieces: Iterable[bytes], old: str, new: str) -> Iterator[bytes]:
    return (text.encode(new) for text in codecs.iterdecode(pieces, old, "replace"))

"""scripts/mutate is run seldom, so these tell at once when a change has outdated it."""

import re

import pytest

from tests.support.mutations.catalogue import MUTATIONS, TOP


def test_every_promise_has_a_mutation():
    section = (TOP / "SECURITY.md").read_text().split("## What is promised")[1].split("\n## ")[0]
    promises = set(re.findall(r"(?m)^\| (\w+) \|", section)) - {"Promise"}
    assert {mutation.promise for mutation in MUTATIONS} == promises


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.promise)
def test_a_mutation_still_fits_its_source_and_its_test(mutation):
    source = (TOP / mutation.file).read_text()
    assert source.count(mutation.sound) == 1, "Update tests/support/mutations/catalogue.py."
    compile(source.replace(mutation.sound, mutation.broken), mutation.file, "exec")
    file, name = mutation.test.split("::")
    assert f"def {name}(" in (TOP / file).read_text()

"""From a report's dotted names to ids that pytest takes."""

import pytest

from slurmgate.evidence.node_ids import NodeIds

FILES = ["tests/test_a.py", "core/tests/test_a.py", "core/v1.2/test_b.py", "-x/test_c.py", "lib.py"]
FILES += ["one/t/test_d.py", "two/t/test_d.py"]


@pytest.mark.parametrize(
    ("name", "workdir", "node_id"),
    [
        ("tests.test_a.TestB.test_c[x.y [z]]", None, "tests/test_a.py::TestB::test_c[x.y [z]]"),
        ("tests.test_a", None, "tests/test_a.py"),  # it could not be collected
        ("core.v1.2.test_b.test_x", None, "core/v1.2/test_b.py::test_x"),
        ("v1.2.test_b.test_x", None, "core/v1.2/test_b.py::test_x"),  # the rootdir is below
        ("core.tests.test_a.test_x", "core", "tests/test_a.py::test_x"),  # and above
        ("tests.test_a.test_x", "core", "tests/test_a.py::test_x"),
        ("tests.test_a.test_x", "one", "../tests/test_a.py::test_x"),
        ("t.test_d.test_x", "two", "t/test_d.py::test_x"),
        ("t.test_d.test_x", None, None),
        ("-x.test_c.test_x", None, "./-x/test_c.py::test_x"),
        ("lib.lib.add", None, "lib.py::lib.add"),
        ("lib.TestFromGo", None, None),
        ("generated.test_z.test_x", None, None),
        (("tests.test_a.test_x[" + "p" * 400)[:300], None, "tests/test_a.py::test_x"),
        ("", None, None),
    ],
)
def test_the_files_tell_the_module_from_the_class(name, workdir, node_id):
    assert NodeIds(FILES, workdir).of(name) == node_id

import os
from concurrent.futures import ThreadPoolExecutor

from slurmgate.report.outlet import Outlet


def test_a_stalled_reader_loses_the_middle_and_is_told():
    reader, writer = os.pipe()
    outlet = Outlet(writer, limit=100_000)
    for number in range(2000):
        outlet.put("log", f"{number:999}\n")
        if number == 1000:
            outlet.put("command", "::endgroup::\n")
    with open(reader, "rb") as stream, ThreadPoolExecutor() as pool:
        reading = pool.submit(stream.read)
        outlet.close()
        os.close(writer)
        shown = reading.result()
    assert outlet.dropped > 1_500_000
    assert outlet.dropped + 1000 * shown.count(b" " * 995) == 2_000_000
    assert b"::endgroup::" in shown.splitlines()
    assert b"of live output is left out here" in shown
    assert shown.endswith(b" 1999\n")

"""The limits on what comes back, which the shards of an attempt share."""

import slurmgate


def test_one_shards_artifacts_do_not_crowd_out_the_next_ones_report(site):
    script = "touch a{1..9}.txt; echo '<testsuite><testcase name=\"t\"/></testsuite>' > z.xml"
    request = site.request(script, shards=2, junit=["z.xml"], artifact=["*.txt"], max_files=5)

    result = slurmgate.run(site.cluster(), request)

    assert (result.outcome, result.tests.total) == ("passed", 2)
    assert len(list(site.output.glob("artifacts/*/*.txt"))) == 3
    assert len(result.omitted) == 15


def test_the_labels_of_empty_lines_count_towards_the_logs_limit(site):
    script = "echo first; head -c 400000 /dev/zero | tr '\\0' '\\n'; echo last"

    result = slurmgate.run(site.cluster(), site.request(script, shards=2, max_log_size="1M"))

    assert result.passed
    assert 1_000_000 < (site.output / "job.log").stat().st_size <= 1 << 20
    for shard in range(2):
        assert f"[shard {shard}] first\n" in site.log()
        assert f"[shard {shard}] last\n" in site.log()
        assert (site.output / f"logs/shard-{shard}.log").stat().st_size == 400_011
    assert [omission.path for omission in result.omitted] == ["job.log"] * 2

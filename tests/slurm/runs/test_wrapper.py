from pathlib import Path

WRAPPER = Path(__file__).parents[3] / "sbatch/wrapper.sbatch"


def test_a_running_job_is_confirmed_despite_a_profiles_squeue_filters(site):
    site.repo.commit({"wrapper": WRAPPER.read_text()})
    site.start("SQUEUE_NAMES=another bash wrapper --confirm").wait(0)

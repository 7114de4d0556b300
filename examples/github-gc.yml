# Each hour, removes what lost controllers have left behind. It is safe beside running jobs.
#
# As written it terminates RunPod pods that are stopped, abandoned or overdue. It needs the
# environment "runpod" of github-runpod-nightly.yml, since it knows pods by the key that made them.
#
# For another back end, change --backend and log in as that back end's workflow does. On Slurm or a
# host, where gc removes old runs and caches, once a day is enough.
name: slurmgate gc

on:
  schedule:
    - cron: "7 * * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: slurmgate-gc
  cancel-in-progress: false

jobs:
  gc:
    name: Remove what was left behind
    runs-on: ubuntu-latest
    environment: runpod
    timeout-minutes: 45 # deleting an xpk cluster takes many minutes
    permissions:
      contents: read # for the checkouts
    steps:
      - name: Check out the config, which says where runs go
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Check out slurmgate
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          # WHERE SLURMGATE COMES FROM: a repository that holds it, and a commit that you trust.
          repository: your-org/slurmgate
          ref: "0000000000000000000000000000000000000000"
          path: .slurmgate-tool
          persist-credentials: false

      - name: Install it, before any secret is present
        run: .slurmgate-tool/scripts/install.sh "$RUNNER_TEMP/venv"

      # It fails if something could not be removed, so that GitHub tells you.
      - name: Remove
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
        run: |
          "$RUNNER_TEMP/venv/bin/slurmgate" gc --backend runpod

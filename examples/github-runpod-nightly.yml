# Each night, rents a pod from RunPod, runs a suite on it, and terminates the pod.
#
# It needs the table [runpod] and the suite "nightly" in slurmgate.toml; set max_price in that
# table. An environment named "runpod", which only protected branches may use, holds
#   the secret    RUNPOD_API_KEY, a key that may read and write pods,
#   if you like   SLURMGATE_SIGNING_KEY.
# RunPod has no deadline of its own, so use github-gc.yml as well.
name: RunPod nightly

on:
  schedule:
    - cron: "37 2 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: runpod-nightly
  cancel-in-progress: false

jobs:
  nightly:
    name: Run on RunPod
    runs-on: ubuntu-latest
    environment: runpod
    timeout-minutes: 120 # longer than --controller-timeout, which leaves time to clean up
    permissions:
      contents: read # for the checkout
    steps:
      - name: Check out the commit
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false

      # The action ends with an always-step of its own: whatever happened, it collects the
      # evidence and terminates the pod.
      - name: Run the suite
        # WHERE SLURMGATE COMES FROM: a repository that holds it, and a commit that you trust.
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        env:
          RUNPOD_API_KEY: ${{ secrets.RUNPOD_API_KEY }}
        with:
          backend: runpod
          suite: nightly
          arguments: --controller-timeout 105m
          output: ${{ runner.temp }}/runpod-evidence
          signing-key: ${{ secrets.SLURMGATE_SIGNING_KEY }}

      - name: Pack the evidence, since the upload refuses file names with a colon and the like
        if: always()
        working-directory: ${{ runner.temp }}
        run: test ! -d runpod-evidence || tar -cf runpod-evidence.tar runpod-evidence

      - name: Upload the evidence
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: runpod-evidence-${{ github.run_attempt }}
          path: ${{ runner.temp }}/runpod-evidence.tar
          if-no-files-found: warn

# Runs the default branch on Slurm each night, where the queue may outlast a runner's six hours.
# One job submits, two wait in turn, and the last makes sure that nothing is left running.
#
# It needs the environment "slurm" of github-slurm.yml.
name: Slurm, long queue

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: slurm-long-queue
  cancel-in-progress: false

jobs:
  submit:
    name: Submit
    outputs:
      run-key: ${{ steps.submit.outputs.run-key }}
    runs-on: ubuntu-latest
    environment: slurm
    timeout-minutes: 30
    permissions:
      contents: read # for the checkout
    steps:
      - name: Check out the controller, whose config is trusted
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Submit the suite
        id: submit
        # WHERE SLURMGATE COMES FROM, here and below: a repository that holds it, and a commit that you trust.
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          mode: submit
          arguments: --queue-timeout 9h
          expected-uid: ${{ vars.SLURM_UID }}
          ssh-config: ${{ secrets.SLURM_SSH_CONFIG }}
          ssh-key: ${{ secrets.SLURM_SSH_KEY }}
          known-hosts: ${{ secrets.SLURM_KNOWN_HOSTS }}
          signing-key: ${{ secrets.SLURMGATE_SIGNING_KEY }}

  wait:
    name: Wait
    needs: submit
    runs-on: ubuntu-latest
    environment: slurm
    timeout-minutes: 355
    permissions:
      contents: read # for the checkout
    steps:
      - name: Check out the controller, whose config is trusted
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Wait for up to five and a half hours
        continue-on-error: true # the next job gives the verdict
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          mode: collect
          wait: 5h30m
          run-key: ${{ needs.submit.outputs.run-key }}
          expected-uid: ${{ vars.SLURM_UID }}
          ssh-config: ${{ secrets.SLURM_SSH_CONFIG }}
          ssh-key: ${{ secrets.SLURM_SSH_KEY }}
          known-hosts: ${{ secrets.SLURM_KNOWN_HOSTS }}
          signing-key: ${{ secrets.SLURMGATE_SIGNING_KEY }}

  verdict:
    name: Verdict
    needs: [submit, wait]
    runs-on: ubuntu-latest
    environment: slurm
    timeout-minutes: 355
    permissions:
      contents: read # for the checkout
    steps:
      - name: Check out the controller, whose config is trusted
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Wait as long again, and collect
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          mode: collect
          wait: 5h30m
          run-key: ${{ needs.submit.outputs.run-key }}
          output: ${{ runner.temp }}/slurm-evidence
          expected-uid: ${{ vars.SLURM_UID }}
          ssh-config: ${{ secrets.SLURM_SSH_CONFIG }}
          ssh-key: ${{ secrets.SLURM_SSH_KEY }}
          known-hosts: ${{ secrets.SLURM_KNOWN_HOSTS }}
          signing-key: ${{ secrets.SLURMGATE_SIGNING_KEY }}

      - name: Pack the evidence, since the upload refuses file names with a colon and the like
        if: always()
        working-directory: ${{ runner.temp }}
        run: test ! -d slurm-evidence || tar -cf slurm-evidence.tar slurm-evidence

      - name: Upload the evidence
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: slurm-evidence-${{ github.run_attempt }}
          path: ${{ runner.temp }}/slurm-evidence.tar
          if-no-files-found: warn

  cancel:
    name: Leave nothing running
    needs: [submit, verdict]
    if: always() && needs.submit.outputs.run-key != '' && needs.verdict.result != 'success'
    runs-on: ubuntu-latest
    environment: slurm
    timeout-minutes: 15
    permissions:
      contents: read # for the checkout
    steps:
      - name: Check out the controller, whose config is trusted
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Cancel the run if it is still going
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          mode: cancel
          run-key: ${{ needs.submit.outputs.run-key }}
          expected-uid: ${{ vars.SLURM_UID }}
          ssh-config: ${{ secrets.SLURM_SSH_CONFIG }}
          ssh-key: ${{ secrets.SLURM_SSH_KEY }}
          known-hosts: ${{ secrets.SLURM_KNOWN_HOSTS }}
          signing-key: ${{ secrets.SLURMGATE_SIGNING_KEY }}

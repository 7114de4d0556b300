# Every ten minutes, one short pass of `slurmgate sync`: it submits new tips and approved pull
# requests, collects what has ended, and posts the statuses. No runner is held while a job waits.
#
# Use this or a line in the cluster's cron. With both, the passes take turns.
#
# It needs an environment named "slurm" that only protected branches may use, with
#   the secrets   SLURM_SSH_CONFIG, SLURM_SSH_KEY and SLURM_KNOWN_HOSTS,
#   if you like   SLURM_GATEWAY_SSH_KEY and SLURMGATE_SIGNING_KEY,
#   the variable  SLURM_UID, which is `id -u` of the cluster account.
name: Slurm sync

on:
  schedule:
    - cron: "3-59/10 * * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: slurmgate-sync
  cancel-in-progress: false

jobs:
  sync:
    name: Make one pass
    runs-on: ubuntu-latest
    environment: slurm
    timeout-minutes: 45
    permissions:
      contents: read # to fetch the repository
      pull-requests: write # to read approvals, and to keep one comment up to date
      statuses: write # for the verdicts
    steps:
      # No checkout is needed: sync fetches the repository itself, as data.
      - name: Sync
        # WHERE SLURMGATE COMES FROM: a repository that holds it, and a commit that you trust.
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          mode: sync
          branch: "main"
          forge-token: ${{ github.token }}
          output: ${{ runner.temp }}/slurm-evidence
          expected-uid: ${{ vars.SLURM_UID }}
          ssh-config: ${{ secrets.SLURM_SSH_CONFIG }}
          ssh-key: ${{ secrets.SLURM_SSH_KEY }}
          gateway-ssh-key: ${{ secrets.SLURM_GATEWAY_SSH_KEY }}
          known-hosts: ${{ secrets.SLURM_KNOWN_HOSTS }}
          signing-key: ${{ secrets.SLURMGATE_SIGNING_KEY }}

      - name: Pack the evidence, since the upload refuses file names with a colon and the like
        if: always()
        working-directory: ${{ runner.temp }}
        run: test ! -d slurm-evidence || tar -cf slurm-evidence.tar slurm-evidence

      - name: Upload the evidence of the runs that ended in this pass
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: slurm-evidence-${{ github.run_attempt }}
          path: ${{ runner.temp }}/slurm-evidence.tar
          if-no-files-found: ignore

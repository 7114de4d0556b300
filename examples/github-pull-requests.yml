# Tests a pull request on Slurm once someone with write permission has commented
#
#   /ok to test FULL_SHA
#
# A comment starts the default branch's copy of this file, so a pull request cannot change it.
# The pull request is never checked out here: slurmgate fetches its commit as data.
#
# It needs an environment named "slurm" that only protected branches may use, with
#   the secrets   SLURM_SSH_CONFIG, SLURM_SSH_KEY and SLURM_KNOWN_HOSTS,
#   if you like   SLURM_GATEWAY_SSH_KEY and SLURMGATE_SIGNING_KEY,
#   the variable  SLURM_UID, which is `id -u` of the cluster account.
name: Slurm for pull requests

on:
  # zizmor warns of every workflow with this trigger, since many run what a stranger wrote. Add no
  # step that runs the pull request's code, or that puts the comment's text into a script.
  issue_comment: # zizmor: ignore[dangerous-triggers]
    types: [created]

permissions: {}

jobs:
  # Anyone's comment can start this job, so it has no secret and can write nothing.
  approval:
    name: Check the approval
    if: github.event.issue.pull_request && contains(github.event.comment.body, '/ok to test')
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read # for the checkout, and to fetch the commit
      pull-requests: read # for the pull request and its comments
    outputs:
      source-sha: ${{ steps.check.outputs.source-sha }}
      comment-url: ${{ steps.check.outputs.comment-url }}
    steps:
      - name: Check out the controller, whose config is trusted
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - name: Ask who approved which commit
        id: check
        # WHERE SLURMGATE COMES FROM: a repository that holds it, and a commit that you trust.
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          mode: validate
          pull-request: ${{ github.event.issue.number }}
          forge-token: ${{ github.token }}

  slurm:
    name: Run on Slurm
    needs: approval
    # Only the approving comment itself goes on, so a stranger can neither repeat nor cancel a run.
    if: needs.approval.outputs.comment-url == github.event.comment.html_url
    runs-on: ubuntu-latest
    environment: slurm
    timeout-minutes: 120 # longer than --controller-timeout, which leaves time to clean up
    concurrency:
      group: slurm-pull-request-${{ github.event.issue.number }}
      cancel-in-progress: true
    permissions:
      contents: read # for the checkout, and to fetch the commit
      pull-requests: read # the approval is checked again
      statuses: write # for the verdict
    steps:
      - name: Check out the controller, whose config and history are trusted
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false

      # The action ends with always-steps of its own: whatever happened, they cancel a job that is
      # still active, collect its evidence, post the status and remove the SSH files.
      - name: Run the suite
        # WHERE SLURMGATE COMES FROM: the same as above.
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          pull-request: ${{ github.event.issue.number }}
          source-sha: ${{ needs.approval.outputs.source-sha }}
          suite: "smoke"
          post-status: true
          forge-token: ${{ github.token }}
          arguments: --controller-timeout 105m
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

      - name: Upload the evidence
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: slurm-evidence-${{ github.run_attempt }}
          path: ${{ runner.temp }}/slurm-evidence.tar
          if-no-files-found: warn

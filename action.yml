name: slurmgate
description: Run one reviewed commit on a cluster, get a verdict, and leave nothing running.
branding:
  icon: cpu
  color: blue

inputs:
  mode:
    description: run, which is the default; validate, for the gate alone; submit, collect or cancel, for a run that outlasts a runner; or sync, for one pass of `slurmgate sync`.
  branch:
    description: The trusted branch, for sync.
  wait:
    description: How long collect waits before it fails and leaves the run going. The default is 5h.
  source-dir:
    description: The candidate's checkout. The default is the workspace.
  source-sha:
    description: The full commit to run. The default is that checkout's HEAD.
  pull-request:
    description: A pull request's number. Its head runs, if a comment approves that.
  repository:
    description: The clone address, for pull-request, post-status and sync. The default is the workflow's own.
  api-url:
    description: The root of that repository's API.
  forge-token:
    description: The token for pull-request, post-status and sync. It never reaches the job.
  post-status:
    description: true posts the verdict on source-sha, as the commit status slurmgate/SUITE.
  suite:
    description: A suite of slurmgate.toml, or several, one on each line.
  run-key:
    description: Names the run. The default is unique to this step, so to each matrix leg.
  output:
    description: The evidence folder. The default is a new one under RUNNER_TEMP.
  backend:
    description: Where to run. The default is slurm.
  expected-uid:
    description: Refuse any other account.
  ssh-host:
    description: The login host's alias. With ssh-config, the default is ci-slurm-login.
  served:
    description: Set it to true if the key is behind `slurmgate serve`. No checkout is needed then.
  arguments:
    description: More flags of the mode's command. Quotes group words, and nothing is expanded.
  ssh-config:
    description: The route, as JSON or as OpenSSH Host blocks.
  ssh-key:
    description: The cluster account's private key.
  ssh-certificate:
    description: The certificate of that key, if the site issues one.
  ssh-key-passphrase:
    description: The passphrase of the keys, if they are encrypted.
  ssh-renew:
    description: A shell command that renews the certificate. It runs in an empty folder.
  gateway-ssh-key:
    description: The jump host's private key, if it has its own.
  known-hosts:
    description: The pinned host keys of every hop.
  signing-key:
    description: An Ed25519 private key that signs the evidence.

outputs:
  outcome:
    description: passed, failed, refused, queue_timeout, timed_out, cancelled, infrastructure or unknown.
    value: ${{ steps.finalize.outputs.outcome || steps.run.outputs.outcome }}
  run-key:
    description: The run's key, which collect and cancel need.
    value: ${{ steps.run.outputs.run-key }}
  still-going:
    description: true if the step left the run going, with no verdict yet.
    value: ${{ steps.run.outputs.still-going == 'true' && steps.finalize.outputs.outcome == '' }}
  source-sha:
    description: The commit that validate admitted.
    value: ${{ steps.run.outputs.source-sha }}
  comment-url:
    description: The comment that approves that commit, if one does.
    value: ${{ steps.run.outputs.comment-url }}
  job-id:
    description: The job's id.
    value: ${{ steps.finalize.outputs.job-id || steps.run.outputs.job-id }}
  partition:
    description: The partition that the job ran in.
    value: ${{ steps.finalize.outputs.partition || steps.run.outputs.partition }}
  image-sha256:
    description: The digest of the job's image, if it had one.
    value: ${{ steps.finalize.outputs.image-sha256 || steps.run.outputs.image-sha256 }}
  evidence-path:
    description: The evidence folder.
    value: ${{ steps.finalize.outputs.evidence-path || steps.run.outputs.evidence-path }}

# Inputs travel in variables, never in shell text, and each step gets only the secrets it needs.
# Every step uses exec, because a cancel signals only the step's first process.
runs:
  using: composite
  steps:
    - name: Install slurmgate
      id: install
      shell: bash
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/prepare.sh"

    - name: Post a pending status
      if: inputs.post-status != ''
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
        ACTION_POST_STATUS: ${{ inputs.post-status }}
        ACTION_MODE: ${{ inputs.mode }}
        ACTION_SOURCE_SHA: ${{ inputs.source-sha }}
        ACTION_SUITE: ${{ inputs.suite }}
        ACTION_REPOSITORY: ${{ inputs.repository }}
        ACTION_API_URL: ${{ inputs.api-url }}
        ACTION_RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        SLURMGATE_FORGE_TOKEN: ${{ inputs.forge-token }}
      run: exec "$ACTION_HOME/venv/bin/python" -I "$GITHUB_ACTION_PATH/scripts/action/status.py" begin

    - name: Write the SSH files
      if: inputs.ssh-config != '' || inputs.ssh-key != '' || inputs.ssh-certificate != '' || inputs.ssh-key-passphrase != '' || inputs.gateway-ssh-key != '' || inputs.known-hosts != ''
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
        SLURM_SSH_CONFIG: ${{ inputs.ssh-config }}
        SLURM_SSH_KEY: ${{ inputs.ssh-key }}
        SLURM_SSH_CERTIFICATE: ${{ inputs.ssh-certificate }}
        SLURM_SSH_KEY_PASSPHRASE: ${{ inputs.ssh-key-passphrase }}
        SLURM_GATEWAY_SSH_KEY: ${{ inputs.gateway-ssh-key }}
        SLURM_KNOWN_HOSTS: ${{ inputs.known-hosts }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/slurmgate.sh" setup-ssh --directory "$ACTION_HOME/ssh"

    - name: Run
      id: run
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
        ACTION_MODE: ${{ inputs.mode }}
        ACTION_BRANCH: ${{ inputs.branch }}
        ACTION_WAIT: ${{ inputs.wait }}
        ACTION_SOURCE_DIR: ${{ inputs.source-dir }}
        ACTION_SOURCE_SHA: ${{ inputs.source-sha }}
        ACTION_SUITE: ${{ inputs.suite }}
        ACTION_PULL_REQUEST: ${{ inputs.pull-request }}
        ACTION_REPOSITORY: ${{ inputs.repository }}
        ACTION_API_URL: ${{ inputs.api-url }}
        ACTION_RUN_KEY: ${{ inputs.run-key }}
        ACTION_OUTPUT: ${{ inputs.output }}
        ACTION_BACKEND: ${{ inputs.backend }}
        ACTION_EXPECTED_UID: ${{ inputs.expected-uid }}
        ACTION_SSH_HOST: ${{ inputs.ssh-host }}
        ACTION_SSH_RENEW: ${{ inputs.ssh-renew }}
        ACTION_SERVED: ${{ inputs.served }}
        ACTION_ARGUMENTS: ${{ inputs.arguments }}
        SLURMGATE_FORGE_TOKEN: ${{ inputs.forge-token }}
        SLURMGATE_SIGNING_KEY: ${{ inputs.signing-key }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/run.sh"

    # It needs no flags: the only run on record under ACTION_HOME is the one above, and its record
    # has the route and the command that renews the certificate. A run that was submitted, or that is
    # only being collected, is left going.
    - name: Finalize
      id: finalize
      if: >-
        always() && steps.install.outputs.installed == 'true'
        && inputs.mode != 'validate' && inputs.mode != 'collect' && inputs.mode != 'cancel' && inputs.mode != 'sync'
        && (inputs.mode != 'submit' || steps.run.outcome != 'success')
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
        SLURMGATE_SIGNING_KEY: ${{ inputs.signing-key }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/slurmgate.sh" finalize --cancel-if-active

    - name: Keep the evidence of sync
      if: always() && steps.install.outputs.installed == 'true' && inputs.mode == 'sync' && inputs.output != ''
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
        ACTION_OUTPUT: ${{ inputs.output }}
      run: exec bash "$GITHUB_ACTION_PATH/scripts/action/keep-evidence.sh"

    - name: Post the verdict
      if: always() && steps.install.outputs.installed == 'true' && inputs.post-status != ''
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
        ACTION_POST_STATUS: ${{ inputs.post-status }}
        ACTION_MODE: ${{ inputs.mode }}
        ACTION_SOURCE_SHA: ${{ inputs.source-sha }}
        ACTION_SUITE: ${{ inputs.suite }}
        ACTION_REPOSITORY: ${{ inputs.repository }}
        ACTION_API_URL: ${{ inputs.api-url }}
        ACTION_RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        ACTION_RUN_OUTCOME: ${{ steps.run.outcome }}
        ACTION_EVIDENCE: ${{ steps.finalize.outputs.evidence-path || steps.run.outputs.evidence-path }}
        SLURMGATE_FORGE_TOKEN: ${{ inputs.forge-token }}
      run: exec "$ACTION_HOME/venv/bin/python" -I "$GITHUB_ACTION_PATH/scripts/action/status.py" end

    - name: Remove the SSH files
      if: always() && steps.install.outputs.home != ''
      shell: bash
      env:
        ACTION_HOME: ${{ steps.install.outputs.home }}
      run: exec rm -rf -- "$ACTION_HOME"

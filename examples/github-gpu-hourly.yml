# Each hour, tests on a shared GPU server with what is idle: a small lane at 2 GPUs, or the full
# one at 8. With fewer it runs nothing. If the GPUs cannot be read, the workflow fails.
#
# It needs the suites "small" and "full" in slurmgate.toml, and an environment named "gpu" that
# only protected branches may use, with
#   the secrets   SLURM_SSH_CONFIG, SLURM_SSH_KEY and SLURM_KNOWN_HOSTS, which reach the server,
#   the variable  SLURM_UID, which is `id -u` of the account there,
#   if you like   GPU_POOL, such as 0,1,2,3: the same as `pool` under [host], if that is set.
name: GPU hourly

on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpu-hourly
  cancel-in-progress: false

jobs:
  idle:
    name: Count the idle GPUs
    runs-on: ubuntu-latest
    environment: gpu
    timeout-minutes: 10
    permissions:
      contents: read # for the checkout of slurmgate
    outputs:
      small: ${{ steps.gpus.outputs.small_ready }}
      full: ${{ steps.gpus.outputs.full_ready }}
    steps:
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

      - name: Write the SSH files
        env:
          SLURM_SSH_CONFIG: ${{ secrets.SLURM_SSH_CONFIG }}
          SLURM_SSH_KEY: ${{ secrets.SLURM_SSH_KEY }}
          SLURM_KNOWN_HOSTS: ${{ secrets.SLURM_KNOWN_HOSTS }}
        run: |
          "$RUNNER_TEMP/venv/bin/slurmgate" setup-ssh --directory "$RUNNER_TEMP/ssh"

      - name: Probe
        id: gpus
        env:
          SLURM_UID: ${{ vars.SLURM_UID }}
          SLURMGATE_POOL: ${{ vars.GPU_POOL }} # empty means every GPU, where --pool "" is an error
        run: |
          "$RUNNER_TEMP/venv/bin/slurmgate" gpus --backend host \
            --ssh-config "$RUNNER_TEMP/ssh/config" --expected-uid "$SLURM_UID" \
            --tier small=2 --tier full=8

      - name: Remove the SSH files
        if: always()
        run: rm -rf -- "$RUNNER_TEMP/ssh"

  test:
    name: Run the ${{ needs.idle.outputs.full == 'true' && 'full' || 'small' }} lane
    needs: idle
    if: needs.idle.outputs.small == 'true'
    runs-on: ubuntu-latest
    environment: gpu
    timeout-minutes: 60 # longer than --controller-timeout, which leaves time to clean up
    permissions:
      contents: read # for the checkout
    steps:
      - name: Check out the commit
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false

      # The count reserved nothing. The run locks its GPUs, and waits if they were taken meanwhile.
      - name: Run the suite
        # The same repository and commit as above.
        uses: your-org/slurmgate@0000000000000000000000000000000000000000
        with:
          backend: host
          suite: ${{ needs.idle.outputs.full == 'true' && 'full' || 'small' }}
          arguments: >-
            --gpus ${{ needs.idle.outputs.full == 'true' && 8 || 2 }}
            --queue-timeout 5m --controller-timeout 50m
          output: ${{ runner.temp }}/gpu-evidence
          expected-uid: ${{ vars.SLURM_UID }}
          ssh-config: ${{ secrets.SLURM_SSH_CONFIG }}
          ssh-key: ${{ secrets.SLURM_SSH_KEY }}
          known-hosts: ${{ secrets.SLURM_KNOWN_HOSTS }}

      - name: Pack the evidence, since the upload refuses file names with a colon and the like
        if: always()
        working-directory: ${{ runner.temp }}
        run: test ! -d gpu-evidence || tar -cf gpu-evidence.tar gpu-evidence

      - name: Upload the evidence
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: gpu-evidence-${{ github.run_attempt }}
          path: ${{ runner.temp }}/gpu-evidence.tar
          if-no-files-found: warn

name: Update the pins

on:
  schedule:
    - cron: "43 4 1 * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}

jobs:
  # Resolving may run a package's build code, so this job can write nothing.
  lock:
    name: Resolve
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Take the newest versions that are at least a week old
        run: scripts/lock --upgrade --exclude-newer "$(date --date '7 days ago' +%F)"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: pins
          path: requirements/*.txt

  propose:
    name: Open a pull request
    needs: lock
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      actions: write # to start CI, which a push with this token does not
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Commit what changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh run download "$GITHUB_RUN_ID" --name pins --dir "$RUNNER_TEMP/pins"
          for pins in requirements/*.txt; do cp "$RUNNER_TEMP/pins/${pins##*/}" "$pins"; done
          git diff --quiet && exit
          git switch --create "pins-$GITHUB_RUN_ID"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --all --message 'Update the pinned packages'
          gh auth setup-git
          git push --set-upstream origin HEAD
          gh pr create --fill
          gh workflow run ci.yml --ref "pins-$GITHUB_RUN_ID"

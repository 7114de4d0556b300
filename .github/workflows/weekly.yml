name: Weekly

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: ${{ github.workflow }}

jobs:
  audit:
    name: Known flaws in the pinned packages
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: scripts/audit

  all:
    name: All tests
    # The NFS guest and the Kubernetes lab need what no hosted runner has: see CONTRIBUTING.md.
    runs-on: ${{ vars.ALL_TESTS_RUNNER || 'self-hosted' }}
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests install the last release from the history
      - run: exec sudo --preserve-env=CI env "PATH=$PATH" scripts/test --all

# Runs one reviewed commit on Slurm, when someone starts this job on a protected branch.
#
# It needs these protected variables (of the type Variable, not File), scoped to a protected
# environment named "slurm":
#   SLURM_SSH_CONFIG, SLURM_SSH_KEY and SLURM_KNOWN_HOSTS,
#   SLURM_UID, which is `id -u` of the cluster account,
#   and if you like SLURM_GATEWAY_SSH_KEY and SLURMGATE_SIGNING_KEY.
# Set SOURCE_SHA to run an earlier commit, and SLURMGATE_SUITE if there are several suites.
slurm:
  stage: test # if the pipeline lists its stages, name one of them
  image: python:3.13
  environment:
    name: slurm
    action: verify
  rules:
    - if: $CI_COMMIT_BRANCH && $CI_COMMIT_REF_PROTECTED == "true"
      when: manual
      allow_failure: true # so that a pipeline does not wait for it; false makes it a gate
  # GitLab skips after_script at the job's timeout, so both parts must end before that.
  timeout: 120m
  variables:
    RUNNER_SCRIPT_TIMEOUT: 110m
    RUNNER_AFTER_SCRIPT_TIMEOUT: 5m
    GIT_DEPTH: "0" # the gate needs the history
    # WHERE SLURMGATE COMES FROM: a repository that holds it, and a commit that you trust.
    GATE_FROM: https://git.example.org/your-org/slurmgate@0000000000000000000000000000000000000000
    GATE: $CI_BUILDS_DIR/slurmgate-$CI_JOB_ID
  before_script:
    - |
      (
        unset SLURM_SSH_CONFIG SLURM_SSH_KEY SLURM_GATEWAY_SSH_KEY SLURMGATE_SIGNING_KEY
        git init -q "$GATE/tool"
        cd "$GATE/tool"
        git fetch -q --depth 1 -- "${GATE_FROM%@*}" "${GATE_FROM##*@}"
        git checkout -q --detach "${GATE_FROM##*@}"
        bash scripts/install.sh "$GATE/venv" # with hash-pinned dependencies
      )
  script:
    # slurmgate reads only git's objects. A checkout would run git-lfs, which the image may lack.
    - git worktree add -q --no-checkout --detach -- "$GATE/candidate" "${SOURCE_SHA:-$CI_COMMIT_SHA}"
    - |
      "$GATE/venv/bin/python" -I -m slurmgate setup-ssh --directory "$GATE/ssh"
    - |
      "$GATE/venv/bin/python" -I -m slurmgate run \
        --ssh-config "$GATE/ssh/config" --expected-uid "$SLURM_UID" \
        --source-dir "$GATE/candidate" --source-sha "${SOURCE_SHA:-$CI_COMMIT_SHA}" \
        --run-key "gl-$CI_JOB_ID" --controller-timeout 100m --output slurm-evidence
  # This also runs after a cancel, when the script may have been killed with no warning.
  after_script:
    - |
      status=0
      if [ -f "$GATE/ssh/config" ]; then
        "$GATE/venv/bin/python" -I -m slurmgate finalize \
          --ssh-config "$GATE/ssh/config" --expected-uid "$SLURM_UID" --run-key "gl-$CI_JOB_ID" \
          --cancel-if-active --deadline-seconds 240 --output slurm-evidence || status=$?
      fi
      rm -rf -- "${GATE:?}" # with the SSH files
      git worktree prune
      exit "$status"
  artifacts:
    when: always
    paths:
      - slurm-evidence/
    reports:
      junit: slurm-evidence/artifacts/**/junit*.xml

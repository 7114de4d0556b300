# The actions' pins. Python packages are updated by workflows/pins.yml, which uses scripts/lock.
version: 2
updates:
  - package-ecosystem: github-actions
    directories: [/, /examples]
    schedule:
      interval: weekly
    cooldown:
      default-days: 7
    groups:
      actions:
        patterns: ["*"]

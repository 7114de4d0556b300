"""Turn a request and slurmgate.toml into a plan, for a commit that the gate has admitted."""

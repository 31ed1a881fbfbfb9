"""A regular package, so that tests import it and not the `benchmarks` that xDSL installs."""

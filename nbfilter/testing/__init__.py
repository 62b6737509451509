"""Sample messages and a daemon launcher, for the demo, the tests and the benchmarks."""

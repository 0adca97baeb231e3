"""Real Nomad, Prometheus and moto on loopback, for the tests, the benchmarks and the demo. Linux only."""

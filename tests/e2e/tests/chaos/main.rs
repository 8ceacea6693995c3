//! Relay and the gateway under faults of the network, each test in a network namespace of its own.
//!
//! `LAMEDUCK_SEED=7 LAMEDUCK_CHAOS_FOR=20m make test-chaos` plays another seed, or for longer.

mod blackhole;
mod callers;
mod faults;
mod fleet;
mod run;

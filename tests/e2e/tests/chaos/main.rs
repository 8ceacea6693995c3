//! Relay and the gateway under faults of the network, in namespaces of their own, and `run` under random orders.
//!
//! `LAMEDUCK_SEED=7 LAMEDUCK_CHAOS_FOR=20m make test-chaos` plays another seed, or for longer.

mod blackhole;
mod callers;
mod deploys;
mod faults;
mod fleet;
mod run;
mod seed;
mod stickiness;

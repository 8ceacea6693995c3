//! `lameduck inject`, as a user calls it. `make test-cluster` runs its output.

mod adoption;
mod documents;
mod fleet;
mod istio;
mod pod;
mod refusals;
mod released;
mod services;
mod settings;
mod support;
mod variables;

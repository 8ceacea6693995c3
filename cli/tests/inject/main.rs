//! `lameduck inject`, as a user calls it. `make test-cluster` runs its output.

mod documents;
mod istio;
mod pod;
mod refusals;
mod services;
mod settings;
mod support;

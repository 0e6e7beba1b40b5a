//! What people install. These need long builds of their own, so `make test-release` runs them.

mod cargo;
mod packages;

//! The product's rules, free of I/O.

mod ability;
mod domain;
mod naming;
mod spec;

pub use ability::{Abilities, Ability};
pub use domain::Domain;
pub use naming::{container_name, unique_label};
pub use spec::{Placement, Spec};

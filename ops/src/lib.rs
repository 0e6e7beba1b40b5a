//! What every program gives its operator. It knows no layer.

pub mod manual;
pub mod trace;

//! The wording of failures. Coolify picks a hint for its user by these phrases, so an error has only one.

use anyhow::Error;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    primitives::IngressFormat,
};

use super::{
    admin::Refusal,
    files::{DRAFT, MOUNT},
};

pub const CANNOT_START: &str = "cannot start Caddy ingress";
pub const CANNOT_RELOAD: &str = "cannot reload Caddy ingress";
const INVALID_CADDYFILE: &str = "cannot validate Caddyfile";

/// Tells a configuration that was rejected from a Caddy that failed.
pub fn explain(error: Error, format: IngressFormat) -> Error {
    let Some(refusal) = error.downcast_ref::<Refusal>() else { return error };
    let cause = refusal.error.replace(&format!("{MOUNT}/{DRAFT}/"), "");
    let cause = cause.trim_start_matches("adapting config using caddyfile adapter: ");
    let phrase = match format {
        IngressFormat::Caddyfile => INVALID_CADDYFILE,
        IngressFormat::Json => CANNOT_RELOAD,
    };
    Failure::new(FailureKind::Invalid, format!("{phrase}: {cause}")).into()
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_rejection_names_the_callers_file_and_carries_one_phrase() {
        let words = "adapting config using caddyfile adapter: /etc/caddy/draft/apps/a.caddy:2: no";
        let refusal = Error::from(Refusal { error: words.into() }).context(CANNOT_RELOAD);
        let told = |error| format!("{:#}", explain(error, IngressFormat::Caddyfile));
        assert_eq!(told(refusal), "cannot validate Caddyfile: apps/a.caddy:2: no");
        assert_eq!(told(anyhow!("gone").context(CANNOT_RELOAD)), "cannot reload Caddy ingress: gone");
    }
}

//! A second factor: RFC 6238's codes, and recovery codes for when the device is lost.

use coolmesh_schema::{pki::Fingerprint, secret::Secret};
use serde::{Deserialize, Serialize};
use totp_rs::Builder;

use crate::{clock::Timestamp, ids::random_text, model::Email, types::TotpSetup};

const RECOVERY_CODES: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Factor {
    key: [u8; 20],
    /// A code of this step or an earlier one may have been seen by somebody else.
    last_step: u64,
    recovery: Vec<Fingerprint>,
}

impl Factor {
    pub fn generate() -> Self {
        Self { key: rand::random(), last_step: 0, recovery: Vec::new() }
    }

    pub fn setup(&self, account: &Email) -> anyhow::Result<TotpSetup> {
        let totp =
            self.builder().with_issuer(Some("coolmesh")).with_account_name(account.to_string()).build()?;
        Ok(TotpSetup { secret: totp.secret().to_base32().into(), url: totp.to_url()?.into() })
    }

    /// Takes a code of either kind once, however it is spaced.
    pub fn spend(&mut self, code: &str, now: Timestamp) -> bool {
        let step = self.builder().build_noncompliant().check(&plain(code), now.0.unsigned_abs() / 1000);
        if let Some(step) = step.filter(|step| *step > self.last_step) {
            self.last_step = step;
            return true;
        }
        let given = Fingerprint::of(plain(code).as_bytes());
        self.recovery.extract_if(.., |known| *known == given).count() > 0
    }

    pub fn renew_recovery_codes(&mut self) -> Vec<Secret> {
        let codes = [(); RECOVERY_CODES].map(|()| [(); 3].map(|()| random_text(5)).join("-"));
        self.recovery = codes.iter().map(|code| Fingerprint::of(plain(code).as_bytes())).collect();
        codes.map(Into::into).into()
    }

    /// SHA-1, six digits and 30 seconds, which is all that every app can do. One step either way is let pass.
    fn builder(&self) -> Builder {
        Builder::new().with_secret(self.key.to_vec()).with_skew(1)
    }
}

fn plain(code: &str) -> String {
    code.replace([' ', '-'], "").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RFC 6238, appendix B: its SHA-1 codes at 1111111109 and 1111111111, cut to six digits.
    #[test]
    fn a_code_works_once_near_its_time_and_never_after_a_later_one() {
        let fresh = || Factor { key: *b"12345678901234567890", ..Factor::generate() };
        let now = Timestamp(1_111_111_111_000);
        let mut factor = fresh();
        assert_eq!(["050 471", "050471", "081804"].map(|code| factor.spend(code, now)), [true, false, false]);
        assert!(fresh().spend("081804", now));
        assert!(!fresh().spend("081804", Timestamp(now.0 + 30_000)));

        let code = factor.renew_recovery_codes()[3].expose().to_uppercase();
        assert_eq!([&*code, &*code, ""].map(|code| factor.spend(code, now)), [true, false, false]);
    }
}

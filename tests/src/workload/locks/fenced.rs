//! Checks guarantee 7, fencing, on a document that is only ever accessed with a fencing token.
//!
//! Each lock holder reads the document's list, appends its token and writes the list back, with no
//! version check. Only the fence protects this read-modify-write from a holder whose lease has
//! expired.

use crate::workload::TimeSpan;

/// A read or write with a fencing token that was executed, and not rejected as stale.
#[derive(Clone, Copy, Debug)]
pub struct FencedAccess {
    pub span: TimeSpan,
    pub fence: u64,
    pub is_write: bool,
}

#[derive(Debug, Default)]
pub struct FencedDocument {
    pub accesses: Vec<FencedAccess>,
    /// The tokens whose addition to the list was acknowledged.
    pub added: Vec<u64>,
    /// The list at the end of the run.
    pub final_tokens: Vec<u64>,
}

impl FencedDocument {
    pub fn check(&self) -> Result<(), String> {
        self.no_stale_write_succeeds()?;
        self.no_update_is_lost()
    }

    /// No write may succeed if an access with a higher token ended before that write started.
    fn no_stale_write_succeeds(&self) -> Result<(), String> {
        for write in self.accesses.iter().filter(|access| access.is_write) {
            let fences_off =
                |it: &&FencedAccess| it.fence > write.fence && it.span.is_before(write.span);
            if let Some(access) = self.accesses.iter().find(fences_off) {
                let (old, new) = (write.fence, access.fence);
                return Err(format!("a stale write: fence {old} was accepted after fence {new}"));
            }
        }
        Ok(())
    }

    /// Every added token must be in the final list. This also catches a stale write that was
    /// concurrent with the next holder's read, which the previous check cannot judge.
    fn no_update_is_lost(&self) -> Result<(), String> {
        match self.added.iter().find(|token| !self.final_tokens.contains(token)) {
            Some(token) => Err(format!("the update under token {token} was lost")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_checker_can_fail() {
        let check = |write_at: u64, final_tokens: &[u64]| {
            let read =
                FencedAccess { span: TimeSpan::from_millis(10, 20), fence: 2, is_write: false };
            let write = FencedAccess {
                span: TimeSpan::from_millis(write_at, 40),
                fence: 1,
                is_write: true,
            };
            FencedDocument {
                accesses: vec![read, write],
                added: vec![1],
                final_tokens: final_tokens.to_vec(),
            }
            .check()
        };
        assert_eq!(check(15, &[1, 2]), Ok(()));
        assert!(check(30, &[1, 2]).unwrap_err().starts_with("a stale write"));
        assert_eq!(check(15, &[2]).unwrap_err(), "the update under token 1 was lost");
    }
}

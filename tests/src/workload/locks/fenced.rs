//! A document that is only touched with a fence, and the checkers for promise 7.

use crate::workload::TimeSpan;

/// A request with a fence that got a definite answer, other than that its fence is stale.
#[derive(Clone, Copy, Debug)]
pub struct FencedAccess {
    pub span: TimeSpan,
    pub fence: u64,
    pub is_write: bool,
}

#[derive(Debug, Default)]
pub struct FencedDocument {
    pub accesses: Vec<FencedAccess>,
    /// The tokens that holders have added, each by reading the whole list and writing it back.
    pub added: Vec<u64>,
    /// The list at the end.
    pub final_tokens: Vec<u64>,
}

impl FencedDocument {
    pub fn check(&self) -> Result<(), String> {
        self.no_stale_write_succeeds()?;
        self.no_update_is_lost()
    }

    fn no_stale_write_succeeds(&self) -> Result<(), String> {
        for write in self.accesses.iter().filter(|access| access.is_write) {
            let fences_off =
                |it: &&FencedAccess| it.fence > write.fence && it.span.is_before(write.span);
            if let Some(access) = self.accesses.iter().find(fences_off) {
                let (old, new) = (write.fence, access.fence);
                return Err(format!("a stale write: fence {old} got through after fence {new}"));
            }
        }
        Ok(())
    }

    /// This also catches a stale write that was under way when the next holder read.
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

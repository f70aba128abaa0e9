//! The record of one trial of a request by query, and its checkers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByQueryAction {
    Update,
    Delete,
}

/// The outcome of a request by query, as its client observed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByQueryOutcome {
    /// The request processed all matches, and skipped some because of conflicts.
    Finished {
        written: u64,
        skipped: u64,
    },
    /// A conflict aborted the request.
    Aborted {
        written: u64,
    },
    /// 429 or 503, which guarantee that nothing was written.
    Rejected,
    Unknown,
}

/// What the second client did to a document during the trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConcurrentWrite {
    None,
    /// The document may have changed, but still matches if it did before.
    Touched,
    /// An acknowledged update found the document, and made it stop matching.
    Closed,
    /// The same update was sent, but was not acknowledged as applied.
    MaybeClosed,
}

#[derive(Clone, Debug)]
pub struct TrialDocument {
    pub path: String,
    /// Whether the document matched the query when it was created.
    pub is_open: bool,
    pub concurrent_write: ConcurrentWrite,
    /// The final state: for each time that the script was applied, whether the document matched
    /// then. `None` if the document was deleted.
    pub updates: Option<Vec<bool>>,
}

#[derive(Debug)]
pub struct ByQueryTrial {
    pub action: ByQueryAction,
    pub outcome: ByQueryOutcome,
    pub documents: Vec<TrialDocument>,
}

impl TrialDocument {
    fn is_written(&self) -> bool {
        self.updates.as_ref().is_none_or(|updates| !updates.is_empty())
    }

    fn check(&self, action: ByQueryAction) -> Result<(), &'static str> {
        match (self.updates.as_deref(), action) {
            (Some([]), _) | (Some([true]), ByQueryAction::Update) => Ok(()),
            (None, ByQueryAction::Delete)
                if self.is_open && self.concurrent_write != ConcurrentWrite::Closed =>
            {
                Ok(())
            }
            (None, _) => Err("was deleted, but did not match"),
            (Some([_]), _) => Err("was updated, but did not match"),
            (Some(_), _) => Err("was updated twice"),
        }
    }
}

impl ByQueryTrial {
    pub fn check(&self) -> Result<(), String> {
        for document in &self.documents {
            document
                .check(self.action)
                .map_err(|violation| format!("{} {violation}", document.path))?;
        }
        self.count_is_exact()?;
        self.no_match_is_missed()
    }

    fn count_is_exact(&self) -> Result<(), String> {
        let reported = match self.outcome {
            ByQueryOutcome::Finished { written, .. } | ByQueryOutcome::Aborted { written } => {
                written
            }
            ByQueryOutcome::Rejected => 0,
            ByQueryOutcome::Unknown => return Ok(()),
        };
        let written = self.documents.iter().filter(|it| it.is_written()).count() as u64;
        match written == reported {
            true => Ok(()),
            false => Err(format!("a request by query wrote {written} but reported {reported}")),
        }
    }

    /// A document that matched throughout must be written, unless it changed concurrently and the
    /// response counted it as skipped.
    fn no_match_is_missed(&self) -> Result<(), String> {
        let ByQueryOutcome::Finished { mut skipped, .. } = self.outcome else { return Ok(()) };
        for document in self.documents.iter().filter(|it| it.is_open && !it.is_written()) {
            match document.concurrent_write {
                ConcurrentWrite::Closed | ConcurrentWrite::MaybeClosed => {}
                ConcurrentWrite::Touched if skipped > 0 => skipped -= 1,
                ConcurrentWrite::Touched | ConcurrentWrite::None => {
                    return Err(format!("{} was missed", document.path));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::ByQueryAction::{Delete, Update};
    use super::*;

    fn check(
        action: ByQueryAction,
        outcome: ByQueryOutcome,
        is_open: bool,
        concurrent_write: ConcurrentWrite,
        updates: Option<&[bool]>,
    ) -> String {
        let document = TrialDocument {
            path: "q".into(),
            is_open,
            concurrent_write,
            updates: updates.map(Vec::from),
        };
        ByQueryTrial { action, outcome, documents: vec![document] }
            .check()
            .err()
            .unwrap_or_default()
    }

    #[test]
    fn a_document_is_written_once_and_only_while_it_matches() {
        let update =
            |updates| check(Update, ByQueryOutcome::Unknown, true, ConcurrentWrite::None, updates);
        assert_eq!(update(Some(&[true])), "");
        assert_eq!(update(Some(&[true, true])), "q was updated twice");
        assert_eq!(update(Some(&[false])), "q was updated, but did not match");
        assert_eq!(update(None), "q was deleted, but did not match");
        let delete = |is_open, concurrent_write| {
            check(Delete, ByQueryOutcome::Unknown, is_open, concurrent_write, None)
        };
        assert_eq!(delete(true, ConcurrentWrite::MaybeClosed), "");
        assert_eq!(delete(true, ConcurrentWrite::Closed), "q was deleted, but did not match");
        assert_eq!(delete(false, ConcurrentWrite::None), "q was deleted, but did not match");
    }

    #[test]
    fn the_response_accounts_for_every_match() {
        let rejected = check(Delete, ByQueryOutcome::Rejected, true, ConcurrentWrite::None, None);
        assert_eq!(rejected, "a request by query wrote 1 but reported 0");
        let unwritten = |skipped, concurrent_write| {
            check(
                Update,
                ByQueryOutcome::Finished { written: 0, skipped },
                true,
                concurrent_write,
                Some(&[]),
            )
        };
        assert_eq!(unwritten(1, ConcurrentWrite::Touched), "");
        assert_eq!(unwritten(0, ConcurrentWrite::Touched), "q was missed");
        assert_eq!(unwritten(1, ConcurrentWrite::None), "q was missed");
    }
}

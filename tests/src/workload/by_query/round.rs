//! The record of one request by query, and its checkers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Update,
    Delete,
}

/// What the client was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It went through all matches, and skipped some for conflicts.
    Finished {
        written: u64,
        skipped: u64,
    },
    /// A conflict ended it.
    Aborted {
        written: u64,
    },
    /// 429 or 503, which promise that nothing was written.
    Refused,
    Unknown,
}

/// What a second client did to a document meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Race {
    None,
    /// It may have changed the document, which still matches if it did before.
    Touched,
    /// It found the document, which then no longer matched.
    Closed,
    MaybeClosed,
}

#[derive(Clone, Debug)]
pub struct Document {
    pub path: String,
    /// Whether it matched the query when it was created.
    pub is_open: bool,
    pub race: Race,
    /// At the end: for each run of the script, whether the document matched. `None` if it is deleted.
    pub updates: Option<Vec<bool>>,
}

#[derive(Debug)]
pub struct Round {
    pub action: Action,
    pub outcome: Outcome,
    pub documents: Vec<Document>,
}

impl Document {
    fn is_written(&self) -> bool {
        self.updates.as_ref().is_none_or(|updates| !updates.is_empty())
    }

    fn check(&self, action: Action) -> Result<(), &'static str> {
        match (self.updates.as_deref(), action) {
            (Some([]), _) | (Some([true]), Action::Update) => Ok(()),
            (None, Action::Delete) if self.is_open && self.race != Race::Closed => Ok(()),
            (None, _) => Err("was deleted, and did not match"),
            (Some([_]), _) => Err("was updated, and did not match"),
            (Some(_), _) => Err("was updated twice"),
        }
    }
}

impl Round {
    pub fn check(&self) -> Result<(), String> {
        for document in &self.documents {
            document.check(self.action).map_err(|broken| format!("{} {broken}", document.path))?;
        }
        self.count_is_exact()?;
        self.no_match_is_missed()
    }

    fn count_is_exact(&self) -> Result<(), String> {
        let reported = match self.outcome {
            Outcome::Finished { written, .. } | Outcome::Aborted { written } => written,
            Outcome::Refused => 0,
            Outcome::Unknown => return Ok(()),
        };
        let written = self.documents.iter().filter(|it| it.is_written()).count() as u64;
        match written == reported {
            true => Ok(()),
            false => Err(format!("a request by query wrote {written} and reported {reported}")),
        }
    }

    /// A document that matched throughout is written, unless it changed and was counted as skipped.
    fn no_match_is_missed(&self) -> Result<(), String> {
        let Outcome::Finished { mut skipped, .. } = self.outcome else { return Ok(()) };
        for document in self.documents.iter().filter(|it| it.is_open && !it.is_written()) {
            match document.race {
                Race::Closed | Race::MaybeClosed => {}
                Race::Touched if skipped > 0 => skipped -= 1,
                Race::Touched | Race::None => return Err(format!("{} was missed", document.path)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Delete, Update};
    use super::*;

    fn check(
        action: Action,
        outcome: Outcome,
        is_open: bool,
        race: Race,
        updates: Option<&[bool]>,
    ) -> String {
        let document =
            Document { path: "q".into(), is_open, race, updates: updates.map(Vec::from) };
        Round { action, outcome, documents: vec![document] }.check().err().unwrap_or_default()
    }

    #[test]
    fn a_document_is_written_once_and_only_while_it_matches() {
        let update = |updates| check(Update, Outcome::Unknown, true, Race::None, updates);
        assert_eq!(update(Some(&[true])), "");
        assert_eq!(update(Some(&[true, true])), "q was updated twice");
        assert_eq!(update(Some(&[false])), "q was updated, and did not match");
        assert_eq!(update(None), "q was deleted, and did not match");
        let delete = |is_open, race| check(Delete, Outcome::Unknown, is_open, race, None);
        assert_eq!(delete(true, Race::MaybeClosed), "");
        assert_eq!(delete(true, Race::Closed), "q was deleted, and did not match");
        assert_eq!(delete(false, Race::None), "q was deleted, and did not match");
    }

    #[test]
    fn the_answer_accounts_for_every_match() {
        let refused = check(Delete, Outcome::Refused, true, Race::None, None);
        assert_eq!(refused, "a request by query wrote 1 and reported 0");
        let unwritten = |skipped, race| {
            check(Update, Outcome::Finished { written: 0, skipped }, true, race, Some(&[]))
        };
        assert_eq!(unwritten(1, Race::Touched), "");
        assert_eq!(unwritten(0, Race::Touched), "q was missed");
        assert_eq!(unwritten(1, Race::None), "q was missed");
    }
}

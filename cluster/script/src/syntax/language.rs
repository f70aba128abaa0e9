//! Which of the two languages is being parsed.

use std::cell::Cell;

/// The language to parse, which also records whether the parser depended on it.
///
/// Most scripts parse identically as Painless and as Groovy, and can then share one tree. For that
/// to work, the parser must call `is_groovy` only where the language makes a difference.
pub struct Language {
    is_groovy: bool,
    was_consulted: Cell<bool>,
}

impl Language {
    pub fn new(is_groovy: bool) -> Language {
        Language { is_groovy, was_consulted: Cell::new(false) }
    }

    pub fn is_groovy(&self) -> bool {
        self.was_consulted.set(true);
        self.is_groovy
    }

    pub fn was_consulted(&self) -> bool {
        self.was_consulted.get()
    }
}

//! Which of the two languages is being parsed.

use std::cell::Cell;

/// Most scripts parse alike as Painless and as Groovy, and then share one tree. So the parser asks
/// for the language only where it makes a difference, and this records whether it did.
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

//! Which of the two languages is being parsed.

use std::cell::Cell;

/// Most scripts parse alike as Painless and as Groovy, and then share one tree. So the parser asks
/// for the language only where it makes a difference, and this records whether it did.
pub struct Dialect {
    is_groovy: bool,
    mattered: Cell<bool>,
}

impl Dialect {
    pub fn new(is_groovy: bool) -> Dialect {
        Dialect { is_groovy, mattered: Cell::new(false) }
    }

    pub fn is_groovy(&self) -> bool {
        self.mattered.set(true);
        self.is_groovy
    }

    pub fn mattered(&self) -> bool {
        self.mattered.get()
    }
}

//! Which variables are visible, and the slot of each.

use std::collections::BTreeMap;

use super::ast::Local;
use crate::data::Type;
use crate::error::{Fault, Outcome};

/// The visible variables. As in Java, one may not hide another, so a name has one meaning at most.
#[derive(Default)]
pub struct Scope<'s> {
    visible: BTreeMap<&'s str, Local>,
    /// The visible names, oldest first. A name's position is its slot.
    names: Vec<&'s str>,
    slots: usize,
}

/// Where a block began.
pub struct Mark(usize);

impl<'s> Scope<'s> {
    pub fn declare(&mut self, name: &'s str, ty: Type) -> Outcome<Local> {
        if matches!(name, "ctx" | "params") || self.visible.contains_key(name) {
            return Err(Fault::illegal(format!("variable [{name}] is already defined")));
        }
        let local = Local { slot: self.names.len(), ty };
        self.visible.insert(name, local);
        self.names.push(name);
        self.slots = self.slots.max(self.names.len());
        Ok(local)
    }

    pub fn find(&self, name: &str) -> Option<Local> {
        self.visible.get(name).copied()
    }

    pub fn open(&self) -> Mark {
        Mark(self.names.len())
    }

    /// Forgets what was declared since `mark`. Later declarations reuse the slots.
    pub fn close(&mut self, mark: Mark) {
        for name in self.names.drain(mark.0..) {
            self.visible.remove(name);
        }
    }

    /// The most variables that were ever visible at once.
    pub fn slots(&self) -> usize {
        self.slots
    }
}

//! Which variables are visible, and the slot of each.

use std::collections::BTreeMap;

use super::ast::Local;
use crate::data::Type;
use crate::error::{Fault, Outcome};

/// The variables of the script, of a function or of a lambda.
#[derive(Default)]
struct Frame<'s> {
    visible: BTreeMap<&'s str, (usize, Type)>,
    /// The visible names, oldest first.
    names: Vec<&'s str>,
    /// No slot is used twice, since a lambda may outlive the block whose variable it reads.
    slots: usize,
}

/// The visible variables. As in Java, one may not hide another of the same frame.
#[derive(Default)]
pub struct Scope<'s> {
    inner: Frame<'s>,
    /// The frames that a lambda can see, outermost first.
    outer: Vec<Frame<'s>>,
}

/// Where a block began.
pub struct Mark(usize);

impl<'s> Scope<'s> {
    pub fn declare(&mut self, name: &'s str, ty: Type) -> Outcome<Local> {
        let is_given = self.outer.is_empty() && matches!(name, "ctx" | "params");
        let frame = &mut self.inner;
        if is_given || frame.visible.insert(name, (frame.slots, ty)).is_some() {
            return Err(Fault::illegal(format!("variable [{name}] is already defined")));
        }
        frame.names.push(name);
        frame.slots += 1;
        Ok(Local { up: 0, slot: frame.slots - 1, ty })
    }

    pub fn find(&self, name: &str) -> Option<Local> {
        let mut frames = std::iter::once(&self.inner).chain(self.outer.iter().rev()).enumerate();
        frames.find_map(|(up, it)| it.visible.get(name).map(|&(slot, ty)| Local { up, slot, ty }))
    }

    pub fn open(&self) -> Mark {
        Mark(self.inner.names.len())
    }

    /// Forgets what was declared since `mark`.
    pub fn close(&mut self, mark: Mark) {
        for name in self.inner.names.drain(mark.0..) {
            self.inner.visible.remove(name);
        }
    }

    /// Starts the frame of a function or lambda.
    pub fn enter(&mut self) {
        self.outer.push(std::mem::take(&mut self.inner));
    }

    /// Ends the innermost frame, and returns how many slots it needs.
    pub fn leave(&mut self) -> usize {
        std::mem::replace(&mut self.inner, self.outer.pop().unwrap_or_default()).slots
    }
}

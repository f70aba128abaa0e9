//! Tracks the variables in scope, and assigns a frame slot to each.

use std::collections::BTreeMap;

use super::ast::Local;
use crate::data::Type;
use crate::error::{Fault, InterpResult};

/// The variables of the script, of a function or of a lambda.
#[derive(Default)]
struct FrameScope<'s> {
    visible: BTreeMap<&'s str, (usize, Type)>,
    /// The visible names, oldest first.
    names: Vec<&'s str>,
    /// The number of slots allocated. A slot is never reused, because a lambda can outlive the
    /// block whose variable it captures.
    slots: usize,
}

/// The variables in scope. As in Java, a variable must not shadow another in the same frame.
#[derive(Default)]
pub struct Scope<'s> {
    inner: FrameScope<'s>,
    /// The frames that a lambda can see, outermost first.
    outer: Vec<FrameScope<'s>>,
}

/// The point at which a block began, for `Scope::close_block`.
pub struct BlockStart(usize);

impl<'s> Scope<'s> {
    pub fn declare(&mut self, name: &'s str, ty: Type) -> InterpResult<Local> {
        let is_predefined = self.outer.is_empty() && matches!(name, "ctx" | "params");
        let frame = &mut self.inner;
        if is_predefined || frame.visible.insert(name, (frame.slots, ty)).is_some() {
            return Err(Fault::illegal_argument(format!("variable [{name}] is already defined")));
        }
        frame.names.push(name);
        frame.slots += 1;
        Ok(Local { frames_up: 0, slot: frame.slots - 1, ty })
    }

    pub fn find(&self, name: &str) -> Option<Local> {
        let mut frames = std::iter::once(&self.inner).chain(self.outer.iter().rev()).enumerate();
        frames.find_map(|(frames_up, it)| {
            it.visible.get(name).map(|&(slot, ty)| Local { frames_up, slot, ty })
        })
    }

    pub fn open_block(&self) -> BlockStart {
        BlockStart(self.inner.names.len())
    }

    /// Removes the variables that were declared since `block_start`.
    pub fn close_block(&mut self, block_start: BlockStart) {
        for name in self.inner.names.drain(block_start.0..) {
            self.inner.visible.remove(name);
        }
    }

    /// Starts the frame of a function or lambda.
    pub fn enter_frame(&mut self) {
        self.outer.push(std::mem::take(&mut self.inner));
    }

    /// Ends the innermost frame, and returns how many slots it needs.
    pub fn leave_frame(&mut self) -> usize {
        std::mem::replace(&mut self.inner, self.outer.pop().unwrap_or_default()).slots
    }
}

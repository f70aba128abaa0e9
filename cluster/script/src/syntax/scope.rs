//! Which variables are visible, and the slot of each.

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
    /// No slot is used twice, since a lambda may outlive the block whose variable it reads.
    slots: usize,
}

/// The visible variables. As in Java, one may not hide another of the same frame.
#[derive(Default)]
pub struct Scope<'s> {
    inner: FrameScope<'s>,
    /// The frames that a lambda can see, outermost first.
    outer: Vec<FrameScope<'s>>,
}

/// Where a block began.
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

    /// Forgets what was declared since `block_start`.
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

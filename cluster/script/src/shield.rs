//! Keeps a bug in the interpreter from ending the node.
//!
//! A request that ended its primary would be retried at the next one, and so end every node. The
//! interpreter shares no state with its caller, so it is safe to fail that one script instead.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::Fault;
use crate::{Phase, ScriptError};

thread_local! {
    static IS_UP: Cell<bool> = const { Cell::new(false) };
}

/// Makes a call into this crate, and turns a panic into an error of `phase`.
pub fn around<T>(
    phase: Phase,
    call: impl FnOnce() -> Result<T, ScriptError>,
) -> Result<T, ScriptError> {
    let was_up = IS_UP.replace(true);
    let result = catch_unwind(AssertUnwindSafe(call));
    IS_UP.set(was_up);
    result.unwrap_or_else(|_| {
        let message = "this script met a bug in Pawl's interpreter, which the node's log describes";
        Err(Fault::new("internal_error", message).during(phase))
    })
}

/// Whether a panic on this thread would be caught by [`around`]. A panic hook must then return.
pub fn is_up() -> bool {
    IS_UP.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_fails_only_its_own_call() {
        let error = around::<()>(Phase::Run, || panic!("planted")).unwrap_err();
        assert_eq!((error.phase, &*error.class), (Phase::Run, "internal_error"));
        assert!(!is_up());
        assert_eq!(around(Phase::Run, || Ok(is_up())), Ok(true));
    }
}

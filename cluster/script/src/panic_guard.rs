//! Prevents a bug in the interpreter from crashing the node.
//!
//! A request that crashed its primary would be retried on the next primary, and would eventually
//! crash every node. The interpreter shares no state with its caller, so it is safe to fail only
//! that script instead.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::Fault;
use crate::{Phase, ScriptError};

thread_local! {
    static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `call`, and converts a panic into a [`ScriptError`] in the given `phase`.
pub fn catch_panic<T>(
    phase: Phase,
    call: impl FnOnce() -> Result<T, ScriptError>,
) -> Result<T, ScriptError> {
    let was_active = IS_ACTIVE.replace(true);
    let result = catch_unwind(AssertUnwindSafe(call));
    IS_ACTIVE.set(was_active);
    result.unwrap_or_else(|_| {
        let message = "this script triggered a bug in Pawl's interpreter; see the node's log";
        Err(Fault::new("internal_error", message).into_script_error(phase))
    })
}

/// Whether [`catch_panic`] would catch a panic on this thread. If so, a panic hook must return
/// rather than terminate the process.
pub fn is_active() -> bool {
    IS_ACTIVE.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_fails_only_its_own_call() {
        let error = catch_panic::<()>(Phase::Run, || panic!("planted")).unwrap_err();
        assert_eq!((error.phase, &*error.class), (Phase::Run, "internal_error"));
        assert!(!is_active());
        assert_eq!(catch_panic(Phase::Run, || Ok(is_active())), Ok(true));
    }
}

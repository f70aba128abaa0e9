//! Accounts for the steps and memory that a run or a compilation uses.

use crate::error::{Fault, InterpResult, LIMIT_REACHED};
use crate::limits::{BYTES_PER_STEP, MAX_DEPTH, MAX_STEPS};

/// Counts steps and memory. Once either limit is exceeded, every later charge fails too.
pub struct Budget {
    /// The steps so far, in units of bytes, so that small charges accumulate instead of rounding to
    /// zero.
    work_bytes: usize,
    memory_bytes: usize,
    limit_bytes: usize,
    max_memory_bytes: usize,
}

impl Budget {
    /// Creates a budget that allows `input_bytes` in addition to `limit_bytes`, so that even a
    /// large document can be written back.
    pub fn new(limit_bytes: usize, input_bytes: usize) -> Budget {
        let max_memory_bytes = limit_bytes.saturating_add(input_bytes);
        Budget { work_bytes: 0, memory_bytes: 0, limit_bytes, max_memory_bytes }
    }

    /// Returns the steps used. A charge that exceeded the limit counts only up to the limit.
    pub fn steps(&self) -> u64 {
        (self.work_bytes.div_ceil(BYTES_PER_STEP) as u64).min(MAX_STEPS)
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn charge_step(&mut self) -> InterpResult<()> {
        self.charge_scan(BYTES_PER_STEP)
    }

    pub fn charge_steps(&mut self, steps: usize) -> InterpResult<()> {
        self.charge_scan(steps.saturating_mul(BYTES_PER_STEP))
    }

    /// Charges for one pass over `bytes`.
    pub fn charge_scan(&mut self, bytes: usize) -> InterpResult<()> {
        self.work_bytes = self.work_bytes.saturating_add(bytes);
        self.check()
    }

    /// Charges for allocating `bytes`, and for the work of filling them.
    pub fn charge_memory(&mut self, bytes: usize) -> InterpResult<()> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        self.check()?;
        self.charge_scan(bytes)
    }

    /// Charges for entering a list or map that is nested inside `depth` others. Recursive
    /// traversals call this at each level, which bounds their stack and stops them on a cycle.
    pub fn charge_nesting(&mut self, depth: usize) -> InterpResult<()> {
        if depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.charge_step()
    }

    pub fn check(&self) -> InterpResult<()> {
        let out_of_steps = self.work_bytes > MAX_STEPS as usize * BYTES_PER_STEP;
        if out_of_steps || self.memory_bytes > self.max_memory_bytes {
            return Err(self.limit_exceeded());
        }
        Ok(())
    }

    #[cold]
    fn limit_exceeded(&self) -> Fault {
        let limit = if self.memory_bytes > self.max_memory_bytes {
            format!("{} MiB of memory", self.limit_bytes >> 20)
        } else {
            format!("{MAX_STEPS} steps")
        };
        Fault::new(LIMIT_REACHED, format!("the script reached its limit of {limit}"))
    }
}

/// The error for a value that is nested too deeply. A cycle looks infinitely deep, so the same
/// check detects it.
pub fn too_deep() -> Fault {
    Fault::unsupported(format!(
        "a value contains itself or is nested deeper than {MAX_DEPTH} levels"
    ))
}

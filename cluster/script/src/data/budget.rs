//! What a run has spent.

use crate::error::{Fault, InterpResult, LIMIT_REACHED};
use crate::limits::{BYTES_PER_STEP, MAX_DEPTH, MAX_STEPS};

/// Counts steps and memory. Once either is overdrawn, every later charge fails too.
pub struct Budget {
    /// Steps are kept as bytes of work, so that many small charges add up instead of rounding away.
    work_bytes: usize,
    memory_bytes: usize,
    limit_bytes: usize,
    max_memory_bytes: usize,
}

impl Budget {
    /// `input_bytes` come on top of `limit_bytes`, so that a large document can be written back.
    pub fn new(limit_bytes: usize, input_bytes: usize) -> Budget {
        let max_memory_bytes = limit_bytes.saturating_add(input_bytes);
        Budget { work_bytes: 0, memory_bytes: 0, limit_bytes, max_memory_bytes }
    }

    /// The steps taken. A charge that was refused counts only as far as the limit.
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

    /// Charges for `bytes` of new memory, and for filling them.
    pub fn charge_memory(&mut self, bytes: usize) -> InterpResult<()> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        self.check()?;
        self.charge_scan(bytes)
    }

    /// Charges for entering a list or map that lies inside `depth` others.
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

/// A cycle is infinitely deep, so one check finds both.
pub fn too_deep() -> Fault {
    Fault::unsupported(format!(
        "a value contains itself or is nested deeper than {MAX_DEPTH} levels"
    ))
}

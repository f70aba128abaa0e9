//! What a run has spent.

use crate::error::{Fault, LIMIT_REACHED, Outcome};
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

    pub fn step(&mut self) -> Outcome<()> {
        self.scan(BYTES_PER_STEP)
    }

    pub fn spend(&mut self, steps: usize) -> Outcome<()> {
        self.scan(steps.saturating_mul(BYTES_PER_STEP))
    }

    /// Charges for one pass over `bytes`.
    pub fn scan(&mut self, bytes: usize) -> Outcome<()> {
        self.work_bytes = self.work_bytes.saturating_add(bytes);
        self.check()
    }

    /// Charges for `bytes` of new memory, and for filling them.
    pub fn allocate(&mut self, bytes: usize) -> Outcome<()> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        self.check()?;
        self.scan(bytes)
    }

    /// Charges for entering a list or map that lies inside `depth` others.
    pub fn descend(&mut self, depth: usize) -> Outcome<()> {
        if depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.step()
    }

    pub fn check(&self) -> Outcome<()> {
        let out_of_steps = self.work_bytes > MAX_STEPS as usize * BYTES_PER_STEP;
        if out_of_steps || self.memory_bytes > self.max_memory_bytes {
            return Err(self.overdrawn());
        }
        Ok(())
    }

    #[cold]
    fn overdrawn(&self) -> Fault {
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

//! Faulty disks for real processes, and documents to fill them with. None of it needs root.

mod documents;
pub mod full;
pub mod hung;

pub use documents::{DOCUMENT_BYTES, Documents};

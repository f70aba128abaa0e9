//! Faulty disks for real processes, and documents to fill them with. Neither fault needs root,
//! provided that the kernel allows user namespaces.

mod documents;
pub mod full;
pub mod hung;

pub use documents::{DOCUMENT_BYTES, Documents};

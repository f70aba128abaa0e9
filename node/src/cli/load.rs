//! The loads of `pawl bench`.

use clap::ValueEnum;

/// The documents in one request of a bulk load.
pub(crate) const BULK_DOCUMENTS: u64 = 1000;

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// One new document in each request, from 63 connections
    Index,
    /// The same from one connection
    IndexAlone,
    /// Gets of stored documents, from 63 connections
    Get,
    /// Scripted increments of one document, from 63 connections
    HotCounter,
    /// Creating and deleting a lock document, from 30 connections
    LockCycle,
    /// New documents in bulks of 1,000, from 6 connections
    Bulk,
    /// The same into an index whose mapping is disabled
    BulkStored,
    /// New contents for stored documents, from 63 connections
    Overwrite,
}

impl Load {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("no load is hidden").get_name().into()
    }

    pub(crate) fn connections(self) -> u32 {
        match self {
            Self::IndexAlone => 1,
            Self::Bulk | Self::BulkStored => 6,
            Self::LockCycle => 30,
            Self::Index | Self::Get | Self::HotCounter | Self::Overwrite => 63,
        }
    }

    /// Loads that need other settings have indices of their own.
    pub(crate) fn index(self) -> &'static str {
        match self {
            Self::BulkStored => "pawl-bench-stored",
            Self::LockCycle => "pawl-bench-locks",
            _ => "pawl-bench",
        }
    }

    /// How many documents are stored beforehand, where the user has `requested` for some number.
    pub(crate) fn preload_count(self, requested: Option<u64>) -> u64 {
        match self {
            Self::LockCycle => 0,
            Self::Get | Self::HotCounter | Self::Overwrite => requested.unwrap_or(10_000),
            _ => requested.unwrap_or(0),
        }
    }

    /// What one request counts for.
    pub(crate) fn operations_per_request(self) -> f64 {
        match self {
            Self::Bulk | Self::BulkStored => BULK_DOCUMENTS as f64,
            Self::LockCycle => 0.5,
            _ => 1.0,
        }
    }

    /// Whether each of its operations adds a document that [`QUERY`] must find.
    pub(crate) fn adds_hits(self) -> bool {
        matches!(self, Self::Index | Self::IndexAlone | Self::Bulk)
    }
}

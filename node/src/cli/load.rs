//! The workloads of `pawl bench`, and their parameters.

use clap::ValueEnum;

/// The number of documents in each request of a bulk workload.
pub(crate) const BULK_DOCUMENTS: u64 = 1000;

/// A benchmark workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// Index one new document per request, from 63 connections
    Index,
    /// Like index, but from one connection
    IndexAlone,
    /// Get existing documents, from 63 connections
    Get,
    /// Increment one document with a script, from 63 connections
    HotCounter,
    /// Create and delete a lock document, from 30 connections
    LockCycle,
    /// Index new documents in bulk requests of 1,000, from 6 connections
    Bulk,
    /// Like bulk, but into an index whose mapping is disabled
    BulkStored,
    /// Overwrite existing documents, from 63 connections
    Overwrite,
    /// Move an amount between two existing documents in a transaction, from 63 connections
    Transfer,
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
            Self::Index | Self::Get | Self::HotCounter | Self::Overwrite | Self::Transfer => 63,
        }
    }

    /// The index to use. A workload that needs special settings has its own.
    pub(crate) fn index(self) -> &'static str {
        match self {
            Self::BulkStored => "pawl-bench-stored",
            Self::LockCycle => "pawl-bench-locks",
            Self::Transfer => "pawl-bench-accounts",
            _ => "pawl-bench",
        }
    }

    /// The number of documents to preload. `requested` is the value of `--documents`.
    pub(crate) fn preload_count(self, requested: Option<u64>) -> u64 {
        match self {
            Self::LockCycle => 0,
            Self::Get | Self::HotCounter | Self::Overwrite => requested.unwrap_or(10_000),
            Self::Transfer => requested.unwrap_or(10_000).max(2),
            _ => requested.unwrap_or(0),
        }
    }

    /// How many operations one request counts as. A lock cycle takes two requests.
    pub(crate) fn operations_per_request(self) -> f64 {
        match self {
            Self::Bulk | Self::BulkStored => BULK_DOCUMENTS as f64,
            Self::LockCycle => 0.5,
            _ => 1.0,
        }
    }

    /// Whether each operation adds a document that the benchmark's verification query must find.
    pub(crate) fn adds_hits(self) -> bool {
        matches!(self, Self::Index | Self::IndexAlone | Self::Bulk)
    }
}

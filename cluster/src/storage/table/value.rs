//! The state of a row in the table, and the table's checksum function.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

/// The state of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowValue {
    /// The row has this value.
    Present(Bytes),
    /// A deletion marker, which hides the row's older values until a merge drops them.
    Removed,
    /// The stored value does not match its checksum.
    Damaged {
        /// The checksum of the correct value, which any other copy of the row can supply.
        checksum: u64,
        /// The bytes that were read instead. Merges keep them, since they may be all that is left.
        corrupt_bytes: Bytes,
    },
}

impl RowValue {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Present(bytes) | Self::Damaged { corrupt_bytes: bytes, .. } => bytes,
            Self::Removed => &[],
        }
    }
}

impl From<Option<Bytes>> for RowValue {
    fn from(value: Option<Bytes>) -> Self {
        value.map_or(Self::Removed, Self::Present)
    }
}

/// The checksum of a value or a block.
pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

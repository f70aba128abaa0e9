//! The subcommands of `pawl`, one module for each.

pub(crate) mod backup;
pub(crate) mod bench;
pub(crate) mod certs;
pub(crate) mod dev;
pub(crate) mod lock;
pub(crate) mod node;
pub(crate) mod salvage;
pub(crate) mod status;
pub(crate) mod transfer;

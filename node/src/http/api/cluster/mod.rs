//! Health, nodes and metrics.

pub(crate) mod cat;
pub(crate) mod health;
mod health_reasons;
pub(crate) mod metrics;
pub(crate) mod nodes;
pub(crate) mod overview;
pub(crate) mod ui;

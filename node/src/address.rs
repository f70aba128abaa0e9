//! Helpers for addresses of the form `HOST:PORT`.

/// Returns everything before the port. An IPv6 host keeps its brackets.
pub(crate) fn host(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

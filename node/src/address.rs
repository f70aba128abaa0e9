//! Addresses of the form `HOST:DEFAULT_PORT`.

/// All before the port. An IPv6 host keeps its brackets.
pub(crate) fn host(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

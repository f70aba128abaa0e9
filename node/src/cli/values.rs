//! Parsers for the values of flags.

use std::time::Duration;

use pawl_cluster::limits::MIN_MEMORY_BYTES;
use pawl_cluster::timing::MAX_LEASE_TTL;

use crate::http::{parse_bytes, parse_duration};

const YEAR: Duration = Duration::from_hours(365 * 24);

pub(super) fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 64
        && text.chars().all(is_allowed)
    {
        return Ok(text.to_owned());
    }
    Err("expected a letter or digit, followed by up to 63 letters, digits, '-', '_' or '.'")
}

pub(super) fn parse_address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().to_owned())
        }
        _ => Err("expected HOST:PORT, such as 127.0.0.1:9300"),
    }
}

pub(super) fn parse_version(text: &str) -> Result<[u32; 3], &'static str> {
    let numbers: Option<Vec<u32>> = text.split('.').map(|number| number.parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[major @ 6..=9, minor, patch]) => Ok([major, minor, patch]),
        _ => Err("expected three numbers that begin with 6, 7, 8 or 9, such as 7.17.0"),
    }
}

/// Parses an origin into the form in which a browser sends it.
pub(super) fn parse_origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_made_of = |part: &str, punctuation: &str| {
        !part.is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    match origin.split_once("://") {
        Some((scheme, host)) if is_made_of(scheme, "+-.") && is_made_of(host, "-_.:[]") => {
            let default_port = match scheme {
                "http" => ":80",
                "https" => ":443",
                _ => "",
            };
            Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
        }
        _ => Err("expected SCHEME://HOST or SCHEME://HOST:PORT, with no path and no wildcard"),
    }
}

/// Parses a lease's ttl. The minimum is 1 s, because the slightest delay would make a shorter lease
/// miss its renewal.
pub(super) fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=MAX_LEASE_TTL;
    Some(parse_duration_flag(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("expected a duration from 1s to 7d")
}

pub(super) fn parse_wait(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration_flag(text)?).filter(|it| *it <= YEAR).ok_or("expected at most 365d")
}

pub(super) fn parse_member(text: &str) -> Result<(String, String), &'static str> {
    let (member, member_address) = text.split_once('=').ok_or("expected NAME=HOST:PORT")?;
    Ok((parse_name(member.trim())?, parse_address(member_address)?))
}

pub(super) fn parse_idle_timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=YEAR;
    Some(parse_duration_flag(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("expected a duration from 1ms to 365d")
}

pub(super) fn parse_duration_flag(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a number and a unit, such as 30s or 5m")
}

pub(super) fn parse_hosts(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (node, hosts) = text.split_once('=').ok_or("expected NAME=HOST, or NAME=HOST,HOST")?;
    // Strip any port, so that an address can be copied from the node's other flags.
    let host = |text: &str| {
        let bare =
            text.parse::<std::net::IpAddr>().is_ok() || !text.contains(':') || text.ends_with(']');
        let host = if bare { text } else { crate::address::host(text) };
        host.trim_matches(['[', ']']).to_owned()
    };
    Ok((parse_name(node.trim())?, hosts.split(',').map(str::trim).map(host).collect()))
}

pub(super) fn parse_threads(text: &str) -> Result<u16, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|it| (1..=1024).contains(it))
        .ok_or("expected a number from 1 to 1024")
}

/// Units are powers of 1024, whether they are written as `GiB`, `Gi`, `GB` or `g`.
pub(super) fn parse_memory(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let short = text.strip_suffix("ib").or(text.strip_suffix('i')).unwrap_or(&text);
    let bytes = text.parse().ok().or_else(|| parse_bytes(short));
    let bytes = bytes.and_then(|it| usize::try_from(it).ok()).filter(|it| *it as u64 <= 1 << 50);
    let bytes = bytes.ok_or("expected a number and a unit, such as 512MiB or 4GiB")?;
    Some(bytes).filter(|it| *it >= MIN_MEMORY_BYTES).ok_or("a node needs at least 256MiB")
}

/// Formats a default value in the syntax of a duration flag.
pub(super) fn format_seconds(time: Duration) -> String {
    format!("{}s", time.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_may_be_written_as_docker_kubernetes_or_elasticsearch_write_it() {
        for text in ["512MiB", "512Mi", "512m", "512mb", " 512 MB ", "0.5GiB", "536870912"] {
            assert_eq!(parse_memory(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "512", "255MiB", "-1GiB", "lots", "1e30", "4 gigs", "50%", "9999999p"] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }
}

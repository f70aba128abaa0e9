//! Raises and checks the limit on open files, and divides it between the node and its clients.

use anyhow::{Result, ensure};
use pawl_cluster::limits::{MIN_OPEN_FILES, RESERVED_FILES, Sizes, TABLE_OPEN_FILES};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The soft limit to use on macOS, which reports an unlimited hard limit but rejects an unlimited
/// soft limit.
const FALLBACK_OPEN_FILES: u64 = 10_240;

/// Raises the soft limit as far as possible, and fits the table's files and the connections to it.
/// Clients get at most half of the limit. Otherwise they could prevent the storage from opening a
/// file, which would stop the node.
pub fn divide(sizes: Sizes) -> Result<Sizes> {
    let limit = getrlimit(Resource::Nofile);
    let raise_to = |current| setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    if raise_to(limit.maximum).is_err() && limit.current.is_some_and(|it| it < FALLBACK_OPEN_FILES)
    {
        raise_to(Some(FALLBACK_OPEN_FILES)).ok();
    }

    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    ensure!(
        files >= MIN_OPEN_FILES,
        "the limit on open files is {files}, and a node needs at least {MIN_OPEN_FILES}; raise the \
         hard limit, with `ulimit -n 65536` as root, LimitNOFILE=65536 under systemd, or \
         --ulimit nofile=65536 in Docker"
    );
    let files = usize::try_from(files).unwrap_or(usize::MAX);
    Ok(Sizes {
        connections: sizes.connections.min(files / 2).min(files - RESERVED_FILES as usize),
        table_open_files: (files / 8).clamp(*TABLE_OPEN_FILES.start(), *TABLE_OPEN_FILES.end()),
        ..sizes
    })
}

//! The `harness` program, which starts the long runs: simulator seeds, chaos and benchmarks.
//!
//! Given one of `pawl`'s own subcommands, it acts as `pawl`. That is how the tests get a node
//! binary that is always freshly built.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use pawl_tests::{bench, chaos, search, sim};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PAWL_COMMANDS: [&str; 14] = [
    "backup",
    "bench",
    "certs",
    "completions",
    "dev",
    "export",
    "import",
    "lock",
    "node",
    "restore",
    "salvage",
    "status",
    "watch",
    "tether",
];

#[derive(Debug, Parser)]
enum Command {
    /// Run the simulator
    Sim {
        /// The workload that the clients run
        #[arg(long, default_value = "documents")]
        workload: sim::Workload,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds to run
        #[arg(long, default_value_t = 1)]
        seeds: u64,
        /// How many seeds to run in parallel; by default, one per core
        #[arg(long)]
        jobs: Option<usize>,
        /// Stop after this many seeds have failed
        #[arg(long, default_value_t = 10)]
        max_failures: usize,
        /// Run each seed twice, and fail it if the runs differ
        #[arg(long)]
        replay: bool,
    },
    /// Kill, pause, partition and wipe real nodes under the simulator's workload
    Chaos {
        #[arg(long, default_value_t = 1200)]
        seconds: u64,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Measure how long writes stall when a node is killed, paused or restarted
    Failover {
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
        rounds: u16,
    },
    /// Fill small disks until 429, delete half, and measure how soon writes resume
    FullDisks {
        /// The disk sizes to test. Each of the three disks is a tmpfs, and so uses this much memory
        #[arg(long, value_name = "MIB,...", value_delimiter = ',')]
        #[arg(default_value = "500,690,1100,2000")]
        mib: Vec<u64>,
    },
    /// Measure how long writes stall when a node's syncs block
    HungDisks {
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
        rounds: u16,
    },
    /// Count failovers while every core is busy
    Saturation {
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// Grow a populated cluster from 3 nodes to 5, lose one and shrink to 3
    Growth {
        #[arg(long, default_value_t = 1_000_000)]
        documents: u64,
    },
    /// Split an index under load while a node is killed, and then change the type of a field
    Reshape {
        #[arg(long, default_value_t = 5_000_000)]
        documents: u64,
    },
    /// Measure the delay and speed of the change feed, and its cost
    Feed,
    /// Measure how fast documents that expire together are deleted, and the cost to other writes
    Expiry {
        #[arg(long, default_value_t = 1_000_000)]
        documents: u64,
    },
    /// Measure gets, writes and memory with a tenth of the documents and with all, and a restart
    Scale {
        #[arg(long, default_value_t = 10_000_000)]
        documents: u64,
    },
    /// Track disk and memory use while the same documents are overwritten
    Overwrites {
        #[arg(long, default_value_t = 100_000)]
        documents: u64,
        #[arg(long, default_value_t = 10)]
        minutes: u32,
    },
    /// Measure the resource use of an empty cluster, and of one with many idle shards
    Idle {
        #[arg(long, default_value_t = 1000)]
        shards: u32,
    },
    /// Measure the cost of creating and deleting an index, among few indices and among many
    Indices {
        #[arg(long, default_value_t = 2000)]
        count: usize,
    },
    /// Measure how one node's work is spread over its threads
    Threads {
        #[arg(long, default_value_t = 8)]
        threads: u16,
    },
    /// Measure how long searches wait during bulks at full speed, and after a failover
    Indexing {
        #[arg(long, default_value_t = 180)]
        seconds: u64,
        #[arg(long, default_value_t = 3)]
        shards: u32,
    },
    /// Measure throughput with ten times the usual connections
    Overload,
    /// Measure single writes with TLS and a password, and without
    Security,
    /// Back up a cluster under load and through a failover, restore it and compare every document
    Backups {
        #[arg(long, default_value_t = 1_000_000)]
        documents: u64,
    },
    /// Measure how the time and memory of one bulk grow with its size
    Bulk,
    /// Measure how soon hostile requests are rejected, and how they affect other clients
    Hostile,
    /// Measure lock cycles and hand-overs, and compare with etcd if --etcd is given
    Locks {
        /// The client URLs of a running etcd cluster
        #[arg(long, value_name = "URL,...", value_delimiter = ',')]
        etcd: Vec<String>,
        /// The length of each round
        #[arg(long, default_value_t = 10)]
        seconds: u64,
    },
    /// Compare the results of generated searches with OpenSearch's
    Compare {
        /// A running OpenSearch, whose index pawl-corpus is replaced
        #[arg(long, value_name = "URL")]
        opensearch: String,
        #[arg(long, default_value_t = 100_000)]
        documents: u64,
        #[arg(long, default_value_t = 500)]
        searches: usize,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Measure searches, and compare with OpenSearch if --opensearch is given
    Search {
        /// The nodes of a running OpenSearch, whose index pawl-corpus is replaced
        #[arg(long, value_name = "URL,...", value_delimiter = ',')]
        opensearch: Vec<String>,
        #[arg(long, default_value_t = 1_000_000)]
        documents: u64,
        /// How long to warm up OpenSearch
        #[arg(long, default_value_t = 300)]
        warm_seconds: u64,
    },
    /// Import from OpenSearch, with a kill halfway, and compare every document
    Migrate {
        /// A running OpenSearch, whose index pawl-corpus is replaced
        #[arg(long, value_name = "URL")]
        opensearch: String,
        #[arg(long, default_value_t = 1_000_000)]
        documents: u64,
    },
    /// Import a catalogue and monthly orders from OpenSearch, and compare searches of them
    MigrateShop {
        /// A running OpenSearch, whose pawl-catalogue, pawl-corpus and pawl-orders* are replaced
        #[arg(long, value_name = "URL")]
        opensearch: String,
        /// The number of products, and of orders in each month
        #[arg(long, default_value_t = 2000)]
        documents: u64,
        /// The number of searches of each
        #[arg(long, default_value_t = 500)]
        searches: usize,
    },
    /// Measure the cost of very many leases and waiters
    Leases {
        #[arg(long, default_value_t = 100_000)]
        leases: usize,
        #[arg(long, default_value_t = 10_000)]
        waiters: usize,
    },
    /// Measure the cost of lock documents at their size limit, and of sending them to a new node
    LockDocuments {
        /// The size of each document
        #[arg(long, default_value_t = 60_000)]
        bytes: usize,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    let is_pawl_command =
        |argument: OsString| PAWL_COMMANDS.iter().any(|command| argument == *command);
    if std::env::args_os().nth(1).is_some_and(is_pawl_command) {
        return Ok(pawldb::main());
    }

    let filter =
        tracing_subscriber::EnvFilter::try_from_env("PAWL_LOG").unwrap_or_else(|_| "off".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_timer(SimulatedTime)
        .with_ansi(false)
        .init();
    let program = std::env::current_exe()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    let command = Command::parse();
    if !matches!(command, Command::Chaos { .. }) {
        pawl_tests::process::share_cores();
    }
    match command {
        Command::Sim { workload, seed, seeds, jobs, max_failures, replay } => {
            let jobs = jobs.unwrap_or(std::thread::available_parallelism()?.get());
            sim::run_seeds(workload, seed..seed + seeds, jobs, max_failures, replay).map(drop)
        }
        Command::Chaos { seconds, seed } => {
            runtime.block_on(chaos::run(&program, Duration::from_secs(seconds), seed))
        }
        Command::Failover { rounds } => runtime.block_on(bench::failover(&program, rounds.into())),
        Command::FullDisks { mib } => runtime.block_on(bench::disks::full(&program, &mib)),
        Command::HungDisks { rounds } => {
            runtime.block_on(bench::disks::hung(&program, rounds.into()))
        }
        Command::Saturation { seconds } => {
            runtime.block_on(bench::saturation(&program, Duration::from_secs(seconds)))
        }
        Command::Growth { documents } => runtime.block_on(bench::growth(&program, documents)),
        Command::Reshape { documents } => runtime.block_on(bench::reshape(&program, documents)),
        Command::Feed => runtime.block_on(bench::feed(&program)),
        Command::Expiry { documents } => runtime.block_on(bench::expiry(&program, documents)),
        Command::Scale { documents } => runtime.block_on(bench::scale(&program, documents)),
        Command::Overwrites { documents, minutes } => {
            runtime.block_on(bench::overwrites(&program, documents, minutes))
        }
        Command::Idle { shards } => runtime.block_on(bench::idle(&program, shards)),
        Command::Indices { count } => runtime.block_on(bench::indices(&program, count)),
        Command::Threads { threads } => runtime.block_on(bench::threads(&program, threads)),
        Command::Indexing { seconds, shards } => {
            runtime.block_on(bench::indexing(&program, Duration::from_secs(seconds), shards))
        }
        Command::Overload => runtime.block_on(bench::overload(&program)),
        Command::Security => runtime.block_on(bench::security(&program)),
        Command::Backups { documents } => runtime.block_on(bench::backup(&program, documents)),
        Command::Bulk => runtime.block_on(bench::bulk(&program)),
        Command::Hostile => runtime.block_on(bench::hostile(&program)),
        Command::Locks { etcd, seconds } => runtime.block_on(bench::locks::compare_with_etcd(
            &program,
            &etcd,
            Duration::from_secs(seconds),
        )),
        Command::Compare { opensearch, documents, searches, seed } => {
            runtime.block_on(search::compare(&program, &opensearch, documents, searches, seed))
        }
        Command::Search { opensearch, documents, warm_seconds } => runtime.block_on(
            search::benchmark(&program, &opensearch, documents, Duration::from_secs(warm_seconds)),
        ),
        Command::Migrate { opensearch, documents } => {
            runtime.block_on(search::import(&program, &opensearch, documents))
        }
        Command::MigrateShop { opensearch, documents, searches } => {
            runtime.block_on(search::import_shop(&program, &opensearch, documents, searches))
        }
        Command::Leases { leases, waiters } => {
            runtime.block_on(bench::locks::many_leases(&program, leases, waiters))
        }
        Command::LockDocuments { bytes } => {
            runtime.block_on(bench::locks::documents(&program, bytes))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Prefixes each log line with the simulated time, which is the same in every replay.
struct SimulatedTime;

impl tracing_subscriber::fmt::time::FormatTime for SimulatedTime {
    fn format_time(
        &self,
        out: &mut tracing_subscriber::fmt::format::Writer<'_>,
    ) -> std::fmt::Result {
        sim::now().map_or(Ok(()), |now| write!(out, "{now:.3?}"))
    }
}

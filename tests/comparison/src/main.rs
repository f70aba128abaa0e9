//! Measures transfers between two of N accounts in Pawl, PostgreSQL and MongoDB.
//!
//! Each database runs as three processes on loopback, and has every transfer on disk before it
//! replies: Pawl and PostgreSQL on all three, and MongoDB on a majority. They take turns in short
//! rounds, so that a change in the machine's speed affects them alike. Every load generator has
//! one thread, and sends its next request when it has the previous response.

mod load;
mod mongo;
mod pawl;
mod postgres;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use self::load::Round;
use self::mongo::Mongo;
use self::pawl::Pawl;
use self::postgres::Postgres;

const CLIENTS: usize = 63;
const ACCOUNTS: [i32; 2] = [10, 100_000];

#[derive(Parser)]
struct Args {
    /// An optimised `pawl`
    #[arg(long, value_name = "FILE")]
    pawl: PathBuf,
    /// The directory of PostgreSQL's `initdb`, `pg_basebackup` and `postgres`
    #[arg(long, value_name = "DIRECTORY")]
    postgres: PathBuf,
    /// The directory of `mongod`
    #[arg(long, value_name = "DIRECTORY")]
    mongodb: PathBuf,
    /// The number of measured rounds, which follow one to warm up. The median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of each round
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let duration = Duration::from_secs(args.seconds);
    let pawl = Pawl::start(&args.pawl).await?;
    let postgres = Postgres::start(&args.postgres).await?;
    let mongo = Mongo::start(&args.mongodb).await?;

    println!("accounts  database    transfers/s   p50 ms   p99 ms  Pawl's rate over this  rounds");
    for accounts in ACCOUNTS {
        postgres.open_accounts(accounts).await?;
        mongo.open_accounts(accounts).await?;
        let mut rounds: [Vec<Round>; 3] = Default::default();
        for _ in 0..=args.rounds {
            rounds[0].push(pawl.bench("transfer", accounts, CLIENTS, duration)?);
            rounds[1].push(postgres.run(accounts, CLIENTS, duration).await?);
            rounds[2].push(mongo.run(accounts, CLIENTS, duration).await?);
        }

        let pawl_rate = median(&rounds[0][1..]).per_second;
        for (name, rounds) in ["Pawl", "PostgreSQL", "MongoDB"].into_iter().zip(&rounds) {
            let Round { per_second, p50_ms, p99_ms } = median(&rounds[1..]);
            let ratio = pawl_rate / per_second;
            let rates: Vec<f64> = rounds[1..].iter().map(|round| round.per_second).collect();
            println!(
                "{accounts:8}  {name:10} {per_second:12.0} {p50_ms:8.2} {p99_ms:8.2} {ratio:22.2}  {rates:.0?}"
            );
        }
    }

    drop((postgres, mongo));
    let mut rounds: [Vec<Round>; 2] = Default::default();
    for _ in 0..args.rounds {
        rounds[0].push(pawl.bench("transfer", ACCOUNTS[1], 1, duration)?);
        rounds[1].push(pawl.bench("index-alone", 1, 1, duration)?);
    }
    let [transfer, write] = rounds.map(|rounds| median(&rounds).p50_ms);
    println!(
        "One client's median in Pawl: {transfer:.2} ms for a transfer and {write:.2} ms for a plain \
         write, or {:.2} times as long",
        transfer / write
    );
    println!("Peak memory of Pawl's nodes: {:?} MiB", pawl.peak_mib()?);
    Ok(())
}

/// Returns the round with the median rate.
fn median(rounds: &[Round]) -> Round {
    let mut rounds = rounds.to_vec();
    rounds.sort_by(|one, other| one.per_second.total_cmp(&other.per_second));
    rounds[rounds.len() / 2]
}

//! `pawl salvage`: the last resort when a majority of the voters, or every healthy copy of a shard,
//! is permanently lost.
//!
//! [`pawl_cluster::salvage()`] does the work on a stopped node's journal. This module runs it, and
//! explains the consequences to the operator.

use anyhow::{Context, Result, ensure};
use pawl_cluster::system::DataDirectory;
use pawl_cluster::{SalvageOptions, SalvageReport};

use crate::cli::SalvageArgs;

pub async fn run(args: SalvageArgs) -> Result<()> {
    let salvage = async {
        ensure!(args.data.is_dir(), "no such directory");
        let directory = DataDirectory::lock(&args.data)?;

        // Always do a dry run first. With `--yes`, save the old data and then write.
        let options = SalvageOptions {
            lost: args.lost.clone(),
            use_incomplete: args.use_incomplete,
            should_write: false,
        };
        let report = pawl_cluster::salvage(directory.journal()?, &options).await?;
        let saved_copy = args.yes.then(|| directory.back_up_before_salvage()).transpose()?;
        if args.yes {
            pawl_cluster::salvage(
                directory.journal()?,
                &SalvageOptions { should_write: true, ..options },
            )
            .await?;
        }
        Ok((report, saved_copy))
    };
    let error_context = || format!("cannot salvage the data directory {}", args.data.display());
    let (report, saved_copy) = salvage.await.with_context(error_context)?;

    let SalvageReport {
        position: (term, index),
        survivors,
        stale,
        lost,
        incomplete,
        has_lost_decisions,
        is_journal_truncated,
        ..
    } = report;
    println!("The cluster continues with these nodes: {}.", survivors.join(", "));
    if survivors.len() > 1 {
        println!(
            "This node's metadata is at term {term}, index {index}. Salvage only the survivor \
             with the highest term, or the highest index if the terms are equal."
        );
    }
    println!(
        "Any write that was stored only on the lost nodes is gone, even if it was acknowledged."
    );
    if is_journal_truncated {
        println!(
            "The journal is damaged. Everything after the damage is discarded, including any \
             indices that were created later."
        );
    }
    if !stale.is_empty() {
        println!("These shards continue from a stale or incomplete copy: {}.", stale.join(", "));
    }
    if !incomplete.is_empty() {
        println!(
            "These shards are incomplete on this node, so they continue from other nodes' copies: \
             {}. If those copies are incomplete too, add --use-incomplete.",
            incomplete.join(", ")
        );
    }
    if !lost.is_empty() {
        println!("These shards have no usable copy, and stay red: {}.", lost.join(", "));
    }

    if has_lost_decisions {
        println!(
            "The sequencer has lost its latest decisions. The documents that are held for \
             transactions will be released, and each node will log their names. A transaction that \
             was in progress may be applied on only some of its shards."
        );
    } else if !stale.is_empty() || !lost.is_empty() {
        println!("Those shards may lack their part of a transaction that other shards have.");
    }

    match saved_copy {
        Some(path) => println!(
            "Done. Start the surviving nodes as usual. Never start the lost nodes with their old \
             data. This node's previous data is saved in {}.",
            path.display()
        ),
        None => println!("Nothing was changed. To perform the salvage, add --yes."),
    }
    Ok(())
}

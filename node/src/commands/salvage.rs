//! `pawl salvage`: the last resort, when a majority, or every sound copy of a shard, is gone for good.

use anyhow::{Context, Result, ensure};
use pawl_cluster::system::DataDirectory;
use pawl_cluster::{SalvageOptions, SalvageReport};

use crate::cli::SalvageArgs;

pub async fn run(args: SalvageArgs) -> Result<()> {
    let salvage = async {
        ensure!(args.data.is_dir(), "there is no such folder");
        let directory = DataDirectory::lock(&args.data)?;
        let options = SalvageOptions {
            lost: args.lost.clone(),
            uses_incomplete: args.use_incomplete,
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
    let error_context = || format!("cannot salvage the data folder {}", args.data.display());
    let (report, saved_copy) = salvage.await.with_context(error_context)?;
    let SalvageReport {
        position: (term, index),
        survivors,
        stale,
        lost,
        incomplete,
        is_journal_truncated,
        ..
    } = report;
    println!("The cluster goes on with: {}.", survivors.join(", "));
    if survivors.len() > 1 {
        println!(
            "This node's metadata is at term {term}, index {index}. \
             Use the survivor with the highest term, then index."
        );
    }
    println!("Any write that only the lost nodes had is gone, even if it was acknowledged.");
    if is_journal_truncated {
        println!(
            "The journal is damaged, and all that came after the damage is given up, even new indices."
        );
    }
    if !stale.is_empty() {
        println!(
            "These shards go on from a copy that was behind or incomplete: {}.",
            stale.join(", ")
        );
    }
    if !incomplete.is_empty() {
        println!(
            "These shards are incomplete here, and are left to other nodes' copies: {}. \
             If those are incomplete too, add --use-incomplete.",
            incomplete.join(", ")
        );
    }
    if !lost.is_empty() {
        println!("These shards have no usable copy, and stay red: {}.", lost.join(", "));
    }
    match saved_copy {
        Some(path) => println!(
            "Done. Start the survivors as before, and never the lost nodes with their old data. \
             The data as it was is kept in {}.",
            path.display()
        ),
        None => println!("Nothing was changed. To do this, add --yes."),
    }
    Ok(())
}

//! `pawl salvage`: the last resort, when a majority, or every sound copy of a shard, is gone for good.

use anyhow::{Context, Result, ensure};
use pawl_cluster::Salvage;
use pawl_cluster::system::DataFolder;

use crate::cli::SalvageArgs;

pub async fn run(args: SalvageArgs) -> Result<()> {
    let salvage = async {
        ensure!(args.data.is_dir(), "there is no such folder");
        let folder = DataFolder::lock(&args.data)?;
        Ok(pawl_cluster::salvage(folder.journal()?, &args.lost, args.yes).await?)
    };
    let about = || format!("cannot salvage the data folder {}", args.data.display());
    let Salvage { position: (term, index), survivors, stale, lost, is_journal_cut, .. } =
        salvage.await.with_context(about)?;
    println!("The cluster goes on with: {}.", survivors.join(", "));
    if survivors.len() > 1 {
        println!(
            "This node's metadata is at term {term}, index {index}. \
             Use the survivor with the highest term, then index."
        );
    }
    println!("Any write that only the lost nodes had is gone, even if it was acknowledged.");
    if is_journal_cut {
        println!(
            "The journal is damaged, and the writes after the damage are given up. Its files are kept."
        );
    }
    if !stale.is_empty() {
        println!(
            "These shards go on from a copy that was behind or incomplete: {}.",
            stale.join(", ")
        );
    }
    if !lost.is_empty() {
        println!("These shards have no usable copy, and stay red: {}.", lost.join(", "));
    }
    match args.yes {
        true => println!(
            "Done. Start the survivors as before, and never the lost nodes with their old data."
        ),
        false => println!("Nothing was changed. To do this, add --yes."),
    }
    Ok(())
}
